"""Which split each row goes to: by a hash of its unit, or by its time. Each split gets some rare outcomes."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.profile import Columns

# The shares of rows up to the end of training, and up to the end of validation.
Shares = tuple[float, float]
_LEAST_DAYS = 100


class Splitter(Protocol):
    def places(self, table: pa.Table) -> NDArray[np.int64]:
        """For each row: 0 to train, 1 to validate, and 2 to test."""


@dataclass(frozen=True)
class RandomSplitter:
    """A row's split follows from a uniform draw for its `key`, unless that is among the `pinned` keys."""

    seed: int
    shares: Shares
    key: str = UNIT_KEY
    # Pairs of a key and its split's number.
    pinned: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, settings: ForecasterConfig) -> "RandomSplitter":
        held = 1.0 if settings.data.test_path else 1 - settings.data.test_share
        return cls(settings.seed, (held - settings.data.validation_share, held))

    def sharing_out(self, rare: pa.Table | None) -> "RandomSplitter":
        if rare is None:
            return self
        keys = np.unique(rare[self.key].to_numpy())
        draws = np.sort(self._draws(keys))
        if (due := _fairer_places(np.searchsorted(self.shares, draws), self.shares)) is None:
            return self
        in_order = keys[self._draws(keys).argsort()]
        return replace(self, pinned=tuple(zip(in_order.tolist(), due.tolist(), strict=True)))

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        places = np.searchsorted(self.shares, self._draws(table[self.key].to_numpy()))
        if not self.pinned:
            return places
        keys, due = zip(*self.pinned, strict=True)
        found = pc.index_in(table[self.key], pa.array(keys, pa.uint64())).fill_null(-1).to_numpy()
        return np.where(found < 0, places, np.array(due)[found])

    def _draws(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        return uniform(derive_seed(self.seed, "split"), keys)


@dataclass(frozen=True)
class DaySplitter:
    """Holds out a `share` of whole days, since a model could learn the luck that a day's rows share."""

    seed: int
    share: float
    time: str
    # The length of a day, in the time's units. 0 makes each distinct time a day.
    length: float

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        times = table[self.time].to_numpy()
        days = np.floor(times / self.length) if self.length else times + 0.0
        return (uniform(derive_seed(self.seed, "split"), days.view(np.uint64)) < self.share).astype(np.int64)


def refit_splitter(
    seed: int, share: float, sample: pa.Table, rare: pa.Table | None, columns: Columns
) -> "RandomSplitter | DaySplitter":
    """Under a split by time, which rows stop the refit: days if there are many, and otherwise single rows."""
    time, length = str(columns.time), float(columns.time in columns.dates)
    times = sample[time].to_numpy()
    if rare is None and len(np.unique(np.floor(times) if length else times)) >= _LEAST_DAYS:
        return DaySplitter(seed, share, time, length)
    return RandomSplitter(seed, (1 - share, 1.0), ROW_KEY).sharing_out(rare)


@dataclass(frozen=True)
class TimeSplitter:
    """Rows up to the first border train, those up to the second validate, and the rest test."""

    time: str
    borders: tuple[float, float]

    @classmethod
    def of(cls, sample: pa.Table, rare: pa.Table | None, time: str, shares: Shares) -> "TimeSplitter":
        """Rows of one moment stay together. If a split would have no rare outcome, those set the borders."""
        borders = np.quantile(sample[time].to_numpy(), shares, method="lower")
        if rare is not None:
            moments = np.unique(rare[time].to_numpy())
            places = np.searchsorted(borders, moments)
            due = _fairer_places(places, shares)
            if due is not None and len(set(places)) < len(set(due)) == 3 - (shares[1] == 1):
                borders = np.array([moments[due <= place][-1] for place in (0, 1)])
        return cls(time, (float(borders[0]), float(borders[1]) if shares[1] < 1 else np.inf))

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        return np.searchsorted(self.borders, table[self.time].to_numpy())


def _fairer_places(places: NDArray[np.int64], shares: Shares) -> NDArray[np.int64] | None:
    """Rising places that give each split its share, one at least. None if each has half of it already."""
    wanted = np.diff([0, *shares, 1])
    counts = np.zeros(3, np.int64)
    counts[np.flatnonzero(wanted)[: len(places)]] = 1
    while counts.sum() < len(places):
        counts[(wanted * len(places) - counts).argmax()] += 1
    return None if (2 * np.bincount(places, minlength=3) >= counts).all() else np.arange(3).repeat(counts)
