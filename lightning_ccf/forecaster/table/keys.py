"""Hashes that give each row its draws. Saved models depend on them, so they must never change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.log.keys import user_keys
from lightning_ccf.forecaster.table.bulk import joined

Keys = NDArray[np.uint64]

# Decides `r`: from the row's id, or without one from its features.
SERVING_KEY = "lccf:serving_key"
# Tells apart even rows that are copies of each other.
ROW_KEY = "lccf:row_key"
# Shared by the rows that stay together in one split: those of a user, or of an id.
UNIT_KEY = "lccf:unit_key"
# Marks the rows of a sample that the network did not train on. It is never stored.
IS_HELD = "lccf:is_held"


def keys_of(columns: Sequence[pa.Array | pa.ChunkedArray]) -> Keys:
    words = np.empty((len(columns), len(columns[0])), np.uint64)
    for places, cells in joined(dict(enumerate(columns))):
        words[places] = _words(cells).reshape(len(places), words.shape[1])
    return _mixed_row(words[:, 0].tolist()) if words.shape[1] == 1 else mix(*words)


def _words(cells: pa.Array | pa.ChunkedArray) -> Keys:
    if not pa.types.is_floating(cells.type):
        return user_keys(cells.fill_null(""))
    # In float32, a number is the same whether it came from text or from a Parquet column of either width.
    with np.errstate(over="ignore"):
        numbers = cells.to_numpy(zero_copy_only=False).astype(np.float32) + np.float32(0)
    return np.where(np.isnan(numbers), np.uint32(0x7FC00000), numbers.view(np.uint32)).astype(np.uint64)


def _mixed_row(words: list[int]) -> Keys:
    """`mix` for a single row, where NumPy's overhead on each column would be most of a request's time."""
    state, mask = 0, 2**64 - 1
    for word in words:
        state = ((state ^ word) + 0x9E3779B97F4A7C15) & mask
        state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & mask
        state = ((state ^ state >> 27) * 0x94D049BB133111EB) & mask
        state ^= state >> 31
    return np.array([state], np.uint64)


def distinct_keys(keys: Keys, place: int) -> Keys:
    """Repeats are numbered, and made unlike those of another `place`. Other keys depend on content alone."""
    order = keys.argsort(kind="stable")
    ordered, positions = keys[order], np.arange(len(keys))
    repeats = np.concatenate([[False], ordered[1:] == ordered[:-1]])[: len(keys)]
    number = np.empty(len(keys), np.int64)
    number[order] = positions - np.maximum.accumulate(np.where(repeats, 0, positions))
    return mix(keys, number, np.where(number > 0, place, 0))
