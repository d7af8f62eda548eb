"""Counts of distinct and repeated keys, in bounded memory."""

import numpy as np
from numpy.typing import NDArray


class KeyCounts:
    """Exact up to `capacity` distinct keys. Past it, only keys whose first bits are zero are kept: keys are
    hashes, so those are a fair sample, and each comes with all its repeats."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._zero_bits = 0
        self._total = 0
        # Sorted and distinct; a key's last bit says whether it was seen more than once.
        self._keys = np.zeros(0, np.uint64)
        self._pending: list[NDArray[np.uint64]] = []

    def add(self, keys: NDArray[np.uint64]) -> None:
        self._total += len(keys)
        self._pending.append(self._sampled(keys) & ~np.uint64(1))
        if sum(map(len, self._pending)) > self._capacity // 2:
            self._merge()

    @property
    def is_exact(self) -> bool:
        self._merge()
        return not self._zero_bits

    @property
    def distinct(self) -> int:
        self._merge()
        return min(len(self._keys) << self._zero_bits, self._total)

    @property
    def repeats(self) -> int:
        """Additions of a key that had been added before."""
        return self._total - self.distinct if self._any_repeated() else 0

    @property
    def shared(self) -> int:
        """Additions of a key that was added more than once."""
        if not self._any_repeated():
            return 0
        single = int(np.count_nonzero(~self._keys & np.uint64(1)))
        return max(self._total - (single << self._zero_bits), 0)

    def _any_repeated(self) -> bool:
        self._merge()
        return bool((self._keys & np.uint64(1)).any())

    def _sampled(self, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return keys[keys <= np.uint64(2**64 - 1 >> self._zero_bits)] if self._zero_bits else keys

    def _merge(self) -> None:
        if not self._pending:
            return
        keys = np.concatenate([self._keys, *self._pending])
        self._pending = []
        keys.sort()
        same = (keys[1:] ^ keys[:-1]) <= 1
        keys[:-1] |= same
        self._keys = keys[np.concatenate([[True], ~same])[: len(keys)]]
        while len(self._keys) > self._capacity:
            self._zero_bits += 1
            self._keys = self._sampled(self._keys)
