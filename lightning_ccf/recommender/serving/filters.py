"""Which items a request may be given."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import caseless
from lightning_ccf.data.log.item_features import CATEGORY_SEPARATOR, labels_of
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.values import PLAIN_NUMBER, matches, to_ids, without_missing_words
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.two_stages import RankedScores

Where = str | Iterable[str] | Mapping[str, Any]
Mask = NDArray[np.bool_]
Lifts = NDArray[np.float32]
_OPERATOR = re.compile(r"!=|<=|>=|[=<>]")
_RANGES = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_CONDITIONS_KEPT = 256
# As in training, a column of numbers may have one other value to twenty numbers.
_OTHER_VALUES = 1 / 21


class AttributeFilter:
    """Conditions on the item table's columns. `attributes` has a row of text for each item."""

    def __init__(self, attributes: pa.Table | None) -> None:
        self._attributes = attributes
        self.labels = lru_cache(None)(self._read_labels)
        self.matching = lru_cache(_CONDITIONS_KEPT)(self._match)
        self._sizes = lru_cache(None)(self._read_sizes)

    def __call__(self, where: Where) -> Mask:
        """The items that meet every condition. In a `COLUMN=VALUE`, `A|B` is either value."""
        conditions = _conditions_of(where)
        kept: Mask = reduce(np.logical_and, map(self.matching, conditions))
        if not kept.any():
            raise InputError(
                f"No item meets all of {' and '.join(conditions)}. For either value, write COLUMN=A|B."
            )
        return kept

    def has_ranges(self, column: str) -> bool:
        try:
            return bool(np.isfinite(self._sizes(column)).any())
        except InputError:
            return False

    def _match(self, condition: str) -> Mask:
        column, operator, value = self._parsed(condition)
        items, labels = self.labels(column)
        if operator in _RANGES:
            sizes, bound = self._sizes(column), _sizes_of(caseless(to_ids(pa.array([value]))))
            kind = int(np.isfinite(sizes[1]).any())
            if np.isnan(bound[kind, 0]):
                example = ("a number such as 12.5", "a date such as 2024-03-15")[kind]
                raise InputError(f"In {condition!r}, {value.strip()!r} is not {example}.")
            fits = _RANGES[operator](sizes[kind], bound[kind, 0])
        else:
            wanted = caseless(to_ids(pa.array(value.split(CATEGORY_SEPARATOR))))
            places = pc.index_in(wanted, labels.dictionary)
            if places.null_count:
                unknown = wanted.filter(places.is_null())[0].as_py()
                examples = listing(labels.dictionary.to_pylist(), 8)
                raise InputError(
                    f"No item has {column}={unknown}. That column has values such as {examples}."
                )
            fits = np.isin(np.arange(len(labels.dictionary)), places)
        has_value, meets = np.zeros((2, len(self._attributes or ())), bool)
        has_value[items] = meets[items[fits[np.asarray(labels.indices)]]] = True
        # An item without a value may be anything, so it cannot be said to differ.
        return has_value & ~meets if operator == "!=" else meets

    def _parsed(self, condition: str) -> tuple[str, str, str]:
        """A column's own name may hold an operator."""
        readings = [
            (condition[: found.start()].strip(), found[0], condition[found.end() :])
            for found in _OPERATOR.finditer(condition)
            if 0 < found.start() < found.end() < len(condition)
        ]
        if not readings:
            raise InputError(
                f"{condition!r} is no filter. Write COLUMN=VALUE or COLUMN!=VALUE, or a range such as "
                "price<=100."
            )
        known = self._attributes.column_names if self._attributes else ()
        return next((each for each in readings if each[0] in known), readings[0])

    def _read_labels(self, column: str) -> tuple[NDArray[np.int64], pa.DictionaryArray]:
        """Each value in the column, and the item that has it. They are in the items' order."""
        if self._attributes is None:
            raise InputError(
                "This model has no item attributes to filter on. Train it with data.item_features."
            )
        if column not in self._attributes.column_names:
            names = listing(self._attributes.column_names)
            raise InputError(f"The items have no column {column!r} to filter on. They have: {names}.")
        items, labels = labels_of(self._attributes[column].combine_chunks())
        return items[np.asarray(labels.is_valid())], caseless(labels.drop_null()).dictionary_encode()

    def _read_sizes(self, column: str) -> NDArray[np.float64]:
        """As `_sizes_of` for the column's distinct values, of which only one kind counts."""
        labels = self.labels(column)[1]
        sizes, counts = (
            _sizes_of(labels.dictionary),
            np.bincount(labels.indices, minlength=len(labels.dictionary)),
        )
        kind = int(np.argmax(np.isfinite(sizes) @ counts))
        is_other = np.isnan(sizes[kind]) & np.asarray(without_missing_words(labels.dictionary).is_valid())
        if is_other @ counts > _OTHER_VALUES * counts.sum():
            examples = listing(labels.dictionary.filter(is_other)[:3].to_pylist())
            raise InputError(
                f"A range needs numbers or ISO dates, and {column} has values such as {examples}."
            )
        sizes[1 - kind] = np.nan
        return sizes


def _conditions_of(where: Where) -> tuple[str, ...]:
    if isinstance(where, Mapping):
        either = {k: v if isinstance(v, list | tuple | set) else [v] for k, v in where.items()}
        return tuple(f"{name}={CATEGORY_SEPARATOR.join(map(str, values))}" for name, values in either.items())
    return (where,) if isinstance(where, str) else tuple(where)


def _sizes_of(texts: pa.Array) -> NDArray[np.float64]:
    """[2, texts]: each as a number, and as the day of an ISO date. NaN stands for neither."""
    numbers = pc.if_else(matches(texts, PLAIN_NUMBER), texts, None).cast(pa.float64())
    days = pc.strptime(pc.utf8_slice_codeunits(texts, 0, 10), "%Y-%m-%d", "s", error_is_null=True)
    return np.stack([each.to_numpy(zero_copy_only=False) for each in (numbers, days.cast(pa.int64()))]) * 1.0


def filtered(scores: Scores, allowed: Mask | None, lifts: Lifts | None = None) -> Scores:
    """Scores with `lifts` [items] added, and of -inf for the items that are not `allowed`.

    A ranker's candidates are filtered where they are proposed, so that a list never runs short.
    """
    if allowed is None and lifts is None:
        return scores
    if isinstance(scores, RankedScores):
        return scores.from_sources(lambda source: _Filtered(source, allowed, lifts))
    return _Filtered(scores, allowed, lifts)


@dataclass(frozen=True)
class _Filtered:
    scores: Scores
    allowed: Mask | None
    lifts: Lifts | None

    @property
    def block_items(self) -> int:
        return self.scores.block_items

    def against(self, items: slice | Tensor) -> Tensor:
        return self._changed(self.scores.against(items), items)

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return self._changed(self.scores.paired(rows, items), items)

    def _changed(self, values: Tensor, items: slice | Tensor) -> Tensor:
        if self.lifts is not None:
            values += torch.from_numpy(self.lifts)[items].to(values.device)
        if self.allowed is not None:
            values.masked_fill_(~torch.from_numpy(self.allowed)[items].to(values.device), -math.inf)
        return values
