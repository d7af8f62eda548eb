"""Which items a request may be given."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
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
from lightning_ccf.data.reading.values import to_ids
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.two_stages import RankedScores

Where = str | Iterable[str] | Mapping[str, Any]
Mask = NDArray[np.bool_]
_CONDITION = re.compile(r"(.+?)(!?=)(.+)", re.DOTALL)
_CONDITIONS_KEPT = 256


class AttributeFilter:
    """Conditions on the item table's columns. `attributes` has a row of text for each item."""

    def __init__(self, attributes: pa.Table | None) -> None:
        self._attributes = attributes
        self._labels = lru_cache(None)(self._read_labels)
        self._matching = lru_cache(_CONDITIONS_KEPT)(self._match)

    def __call__(self, where: Where) -> Mask:
        """The items that meet every `COLUMN=VALUE` and `COLUMN!=VALUE`. `A|B` is either value."""
        if isinstance(where, Mapping):
            either = {k: v if isinstance(v, list | tuple | set) else [v] for k, v in where.items()}
            where = [f"{name}={CATEGORY_SEPARATOR.join(map(str, values))}" for name, values in either.items()]
        conditions = [where] if isinstance(where, str) else list(where)
        kept: Mask = np.logical_and.reduce([self._matching(each) for each in conditions])
        if not kept.any():
            raise InputError(
                f"No item meets all of {' and '.join(conditions)}. For either value, write COLUMN=A|B."
            )
        return kept

    def _match(self, condition: str) -> Mask:
        if (parts := _CONDITION.fullmatch(condition)) is None:
            raise InputError(f"{condition!r} is no filter. Write COLUMN=VALUE or COLUMN!=VALUE.")
        if self._attributes is None:
            raise InputError(
                "This model has no item attributes to filter on. Train it with data.item_features."
            )
        column, is_equal = parts[1].strip(), parts[2] == "="
        if column not in self._attributes.column_names:
            names = listing(self._attributes.column_names)
            raise InputError(f"The items have no column {column!r} to filter on. They have: {names}.")
        items, labels = self._labels(column)
        wanted = caseless(to_ids(pa.array(parts[3].split(CATEGORY_SEPARATOR))))
        places = pc.index_in(wanted, labels.dictionary)
        if places.null_count:
            unknown = wanted.filter(places.is_null())[0].as_py()
            examples = listing(labels.dictionary.to_pylist(), 8)
            raise InputError(f"No item has {column}={unknown}. That column has values such as {examples}.")
        codes = np.asarray(labels.indices.fill_null(-1))
        has_value, matches = np.zeros((2, len(self._attributes)), bool)
        has_value[items[codes >= 0]] = matches[items[np.isin(codes, np.asarray(places))]] = True
        # An item without a value may be anything, so it cannot be said to differ.
        return matches if is_equal else has_value & ~matches

    def _read_labels(self, column: str) -> tuple[NDArray[np.int64], pa.DictionaryArray]:
        assert self._attributes is not None
        items, labels = labels_of(self._attributes[column].combine_chunks())
        return items, caseless(labels).dictionary_encode()


def filtered(scores: Scores, allowed: Mask | None) -> Scores:
    """A ranker's candidates are filtered where they are proposed, so that a list never runs short."""
    if allowed is None:
        return scores
    if isinstance(scores, RankedScores):
        return scores.from_sources(lambda source: _Filtered(source, allowed))
    return _Filtered(scores, allowed)


@dataclass(frozen=True)
class _Filtered:
    """Scores of -inf for the items that are not `allowed`. If many are, picking them is slower."""

    scores: Scores
    allowed: Mask

    @property
    def block_items(self) -> int:
        return self.scores.block_items

    def against(self, items: slice | Tensor) -> Tensor:
        values = self.scores.against(items)
        return values.masked_fill_(~torch.from_numpy(self.allowed)[items].to(values.device), -math.inf)

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        values = self.scores.paired(rows, items)
        return values.masked_fill(~torch.from_numpy(self.allowed)[items].to(values.device), -math.inf)
