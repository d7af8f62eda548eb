"""How a column becomes a model's input, for both tasks: its categories or ranges of numbers are numbered.

Each encoding is fitted on training rows, is plain data that a manifest can hold, and applies to any rows.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.reading.values import PLAIN_NUMBER, Column, plain, without_missing_words

Floats = NDArray[np.float64]
# Numbers with NaN for a missing one, or text.
Raw: TypeAlias = NDArray[np.floating] | pa.Array
_NUMBER_LEVELS = 12
# Up to this share of other values among numbers count as missing.
_STRAY_SHARE = 0.05


def holds_text(numbers: Floats, other: NDArray[np.bool_], share: float) -> bool:
    """Whether over `share` of a column's filled cells are no numbers. The arrays are `to_numbers`'s."""
    return bool(other.sum() > share * (np.isfinite(numbers).sum() + other.sum()))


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


def fit_levels(raw: Raw, most_categories: int, most_codes: int) -> dict[str, list[Any]]:
    """Find a column's levels: the `categories` of text, or `edges` between equally common ranges of numbers.

    Text that is all numbers counts as categories while it has at most `most_codes` distinct values.
    """
    if isinstance(raw, pa.Array):
        filled = without_missing_words(raw).drop_null()
        numbers = _as_numbers(filled)
        if len(filled.unique()) <= most_codes or holds_text(numbers, np.isnan(numbers), _STRAY_SHARE):
            return {"categories": list(common_categories(raw, most_categories, 1, match_case=False))}
        raw = _as_numbers(raw)
    known = raw[~np.isnan(raw)]
    tops = np.unique(known)
    if len(tops) > _NUMBER_LEVELS:
        tops = np.unique(np.quantile(known, np.linspace(0, 1, _NUMBER_LEVELS + 1)[1:], method="lower"))
    return {"edges": tops[:-1].tolist()}


def level_count(levels: Mapping[str, Any]) -> int:
    return len(levels["categories"]) if "categories" in levels else len(levels["edges"]) + 1


def levels_of(raw: Raw, levels: Mapping[str, Any]) -> NDArray[np.int64]:
    """Give each value its level, from 1, or 0 if it is missing or unknown.

    A number equal to an edge is in the level below it. Categories match whatever their case.
    """
    if "categories" in levels:
        return category_places(raw, levels["categories"], match_case=False) + 1
    numbers = _as_numbers(raw) if isinstance(raw, pa.Array) else raw
    return np.where(np.isnan(numbers), 0, np.searchsorted(levels["edges"], numbers) + 1)


def _as_numbers(texts: pa.Array) -> NDArray[np.float64]:
    numeric = pc.if_else(pc.match_substring_regex(texts, PLAIN_NUMBER), texts, None)
    return numeric.cast(pa.float64()).to_numpy(zero_copy_only=False)
