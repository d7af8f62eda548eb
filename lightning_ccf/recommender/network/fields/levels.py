"""Sorts a column's values into a few levels, numbered from 1. Level 0 is a missing or unknown value."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.features import category_places, common_categories, holds_text
from lightning_ccf.data.reading.values import PLAIN_NUMBER, without_missing_words

# Numbers with NaN for a missing one, or text.
Raw: TypeAlias = NDArray[np.floating] | pa.Array
_NUMBER_LEVELS = 12
# Up to this share of other values among numbers count as missing.
_STRAY_SHARE = 0.05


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
