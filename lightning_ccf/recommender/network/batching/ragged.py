"""Index arithmetic on users' flat event arrays."""

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences


def owners(users: Sequences) -> NDArray[np.int64]:
    """Return the row of each event's user."""
    return np.repeat(np.arange(len(users)), np.diff(users.offsets))


def places(sorted_rows: NDArray[np.integer]) -> NDArray[np.int64]:
    """Count, for each entry, the earlier entries that have the same row."""
    return np.arange(len(sorted_rows)) - np.searchsorted(sorted_rows, sorted_rows)


def windows(
    starts: NDArray[np.int64], lengths: NDArray[np.int64], width: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return indices [rows, width] of runs of events, padded on the right with 0, and flags of the real."""
    columns = np.arange(width)
    real = columns < lengths[:, None]
    return np.where(real, starts[:, None] + columns, 0), real


def distinct(items: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`np.unique(items, return_inverse=True)` for items below 2^31, by one vectorised sort of plain words."""
    words = np.sort(items << 32 | np.arange(len(items)))
    ordered, is_first = words >> 32, np.ones(len(items), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    inverse = np.empty(len(items), np.int64)
    inverse[words & 0xFFFFFFFF] = np.cumsum(is_first) - 1
    return ordered[is_first], inverse
