"""A request's rules for its lists, in the catalogue's numbers."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.exploration import Exploration
from lightning_ccf.recommender.serving.filters import AttributeFilter, Lifts, Mask
from lightning_ccf.recommender.serving.histories import Ids, id_array, moment_of, places_of
from lightning_ccf.recommender.serving.request import Request

_BOOSTS_KEPT = 32
_FACTORS = (1e-6, 1e6)


@dataclass(frozen=True)
class Cap:
    """A list holds `most` items of each label. Item i has `labels[starts[i] : starts[i + 1]]`."""

    most: int
    starts: NDArray[np.int64]
    labels: NDArray[np.int32]

    def of(self, item: int) -> set[int]:
        return set(self.labels[self.starts[item] : self.starts[item + 1]].tolist())

    def barred(self, held: Counter[int]) -> NDArray[np.int64]:
        """The items with a label of which a list that has `held` these can take no more."""
        is_full = np.zeros(self.labels.max(initial=0) + 1, bool)
        is_full[[label for label, count in held.items() if count >= self.most]] = True
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))[is_full[self.labels]]


@dataclass(frozen=True)
class Rules:
    """It is picklable, so that the workers of a batch all get the same.

    Attributes:
        allowed: A flag for each item, or None where all are allowed.
        lifts: For each item, the log of the product of its boosts.
        moment: The time of the request, in nanoseconds.
    """

    k: int = 10
    allowed: Mask | None = None
    lifts: Lifts | None = None
    caps: tuple[Cap, ...] = ()
    new_only: bool = False
    moment: int | None = None
    exploration: Exploration | None = None
    reasons: bool = False


class RuleReader:
    """Turns requests into `Rules` for one model. `stock` flags the only items that any list may hold."""

    def __init__(self, saved: SavedRecommender, reads_time: bool) -> None:
        self._saved, self._reads_time = saved, reads_time
        self._lifts = lru_cache(_BOOSTS_KEPT)(self._lifts_of)
        self._labels = lru_cache(None)(self._labels_of)
        self.stock: Mask | None = None

    def __call__(self, request: Request, basket: NDArray[np.integer] | None = None) -> Rules:
        boosts = tuple(_pairs(request.boost, ":", "boost", "COLUMN=VALUE:FACTOR"))
        caps = _pairs(request.at_most, "=", "cap", "COLUMN=N")
        return Rules(
            request.k,
            self._allowed(request, basket),
            self._lifts(boosts) if boosts else None,
            tuple(self._cap(*each) for each in caps),
            request.new_only,
            self.moment(request),
            self._exploration(request),
            request.reasons,
        )

    def only(self, ids: Ids, source: str) -> Mask:
        """Flag these items, of which the model must know one."""
        flags = np.zeros(len(self._saved.catalogue), bool)
        flags[self._known(ids, source)] = True
        if not flags.any():
            example = self._saved.catalogue.ids[0].as_py()
            raise InputError(f"The model knows no item of {source}. Its ids look like {example!r}.")
        return flags

    def moment(self, request: Request) -> int | None:
        if request.at is None or (request.explore is not None and not self._reads_time):
            return None
        if not self._reads_time or (trend := self._saved.signals.trend) is None:
            raise InputError(
                "Only a learned ranker of next likes that was trained on a split by time reads a request's "
                "time. Leave out --at."
            )
        moment = moment_of(request.at, self._saved.times)
        # A date stands for its midnight, and may name the log's last day.
        if moment < trend.now - DAY:
            end = np.datetime64(trend.now, "ns").astype("datetime64[m]")
            raise InputError(
                f"The time {request.at} is before {end} UTC, "
                "up to which the model has counted events. To see earlier lists, train on the earlier log."
            )
        return max(moment, trend.now)

    def _allowed(self, request: Request, basket: NDArray[np.integer] | None) -> Mask | None:
        if request.items is None and request.exclude is None and not request.where and basket is None:
            return self.stock
        allowed = np.ones(len(self._saved.catalogue), bool)
        if request.items is not None:
            allowed &= self.only(request.items, "the allow-list")
        if request.where:
            allowed &= self._filter(request.where)
        if request.exclude is not None:
            allowed[self._known(request.exclude, "the items to exclude")] = False
        if not allowed.any():
            raise InputError(
                "No item is left once the allow-list, the filters and the exclusions are applied."
            )
        if basket is not None:
            allowed[basket] = False
        # A sound request whose items are sold out gets an empty list.
        return allowed if (stock := self.stock) is None else allowed & stock

    def _lifts_of(self, boosts: tuple[tuple[str, float], ...]) -> Lifts:
        lifts = np.zeros(len(self._saved.catalogue), np.float32)
        for condition, factor in boosts:
            if not _FACTORS[0] <= factor <= _FACTORS[1]:
                raise InputError(
                    f"The boost of {condition} is {factor:g}. Give a factor from 0.000001 to 1000000, such "
                    "as 2 or 0.5. To leave items out, use a filter."
                )
            lifts[self._filter.matching(condition)] += math.log(factor)
        return lifts

    def _cap(self, column: str, most: float) -> Cap:
        if most < 1 or not most.is_integer():
            raise InputError(f"The cap on {column} is {most:g}. Give a whole number from 1.")
        return Cap(int(most), *self._labels(column))

    def _labels_of(self, column: str) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        items, labels = self._filter.labels(column)
        return np.searchsorted(items, np.arange(len(self._saved.catalogue) + 1)), np.asarray(labels.indices)

    def _exploration(self, request: Request) -> Exploration | None:
        if request.explore is None:
            return None
        now = time.time_ns() if request.at is None else moment_of(request.at, self._saved.times)
        return Exploration(request.explore, now // DAY)

    @cached_property
    def _filter(self) -> AttributeFilter:
        return AttributeFilter(self._saved.attributes)

    def _known(self, ids: Ids, source: str) -> NDArray[np.int64]:
        places = places_of(self._saved.catalogue, id_array(ids), source)
        return places[places >= 0]


def _pairs(given: Any, mark: str, kind: str, form: str) -> Iterator[tuple[str, float]]:
    """From a dict of numbers, or from texts that each end with `mark` and a number."""
    texts = [given] if isinstance(given, str) else given or ()
    for text in [f"{name}{mark}{n}" for name, n in given.items()] if isinstance(given, Mapping) else texts:
        name, _, number = str(text).rpartition(mark)
        try:
            value = float(number if name.strip() else "")
        except ValueError:
            raise InputError(f"{text!r} is no {kind}. Write {form}.") from None
        yield name.strip(), value
