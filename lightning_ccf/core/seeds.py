"""Random draws as pure functions of keys, so that order, batching and resuming cannot change them."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def digest(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def derive_seed(*parts: int | str) -> int:
    """An independent 63-bit seed for each tuple, such as (seed, "edits", epoch)."""
    return int(digest(parts), 16) >> 1


def mix(first: ArrayLike, *others: ArrayLike) -> NDArray[np.uint64]:
    """Hash integer arrays, which broadcast, to well-spread 64-bit words (SplitMix64's finaliser)."""
    state = np.zeros(1, np.uint64)
    for keys in (first, *others):
        state = (state ^ np.asarray(keys).astype(np.uint64, copy=False)) + _GOLDEN_RATIO
        state ^= state >> np.uint64(30)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(27)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def uniform(*keys: ArrayLike) -> NDArray[np.float64]:
    """One draw strictly between 0 and 1 for each combination of keys."""
    return ((mix(*keys) >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52
