"""How a column becomes a model's input, for both tasks: numbers are scaled, and categories are numbered.

Each encoding is fitted on training rows, is plain data that a manifest can hold, and applies to any rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.reading.values import Column, plain

Floats = NDArray[np.float64]


def holds_text(numbers: Floats, other: NDArray[np.bool_], share: float) -> bool:
    """Whether over `share` of a column's filled cells are no numbers. The arrays are `to_numbers`'s."""
    return bool(other.sum() > share * (np.isfinite(numbers).sum() + other.sum()))


@dataclass(frozen=True)
class Scale:
    """`(value - centre) / spread`, clipped to `limit` either way. A missing value stays NaN."""

    centre: float
    spread: float
    limit: float

    def __call__(self, values: Floats) -> NDArray[np.float32]:
        return np.clip((values - self.centre) / self.spread, -self.limit, self.limit).astype(np.float32)


def caseless(texts: Column) -> pa.Array:
    """The form in which two spellings of one category are equal. `to_text` has removed spaces around them."""
    # An accent may be part of its letter, or follow it.
    return pc.utf8_normalize(pc.utf8_lower(plain(texts)), "NFD")


def common_categories(texts: Column, most: int, least_rows: int, match_case: bool = True) -> tuple[str, ...]:
    """The `most` commonest values that occur `least_rows` times, commonest first.

    Without `match_case`, spellings that differ only in case count together, under the commonest of them.
    """
    order = [("counts", "descending"), ("values", "ascending")]
    counts = pa.Table.from_struct_array(plain(texts).drop_null().value_counts()).sort_by(order)
    if not match_case:
        spellings = counts.append_column("key", caseless(counts["values"])).group_by("key", use_threads=False)
        merged = spellings.aggregate([("values", "first"), ("counts", "sum")])
        counts = pa.table({"values": merged["values_first"], "counts": merged["counts_sum"]}).sort_by(order)
    return tuple(counts.filter(pc.field("counts") >= least_rows)["values"][:most].to_pylist())


def category_places(texts: Column, categories: Sequence[str], match_case: bool = True) -> NDArray[np.int64]:
    """Each value's place in `categories`; -1 for any other value, and for a missing one."""
    known = pa.array(categories, texts.type)
    if not match_case:
        texts, known = caseless(texts), caseless(known)
    return np.asarray(pc.index_in(texts, value_set=known).fill_null(-1), np.int64)
