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
        return self._remainder(self.distinct, additions=1)

    @property
    def shared(self) -> int:
        """Additions of a key that was added more than once."""
        return self._remainder(self.distinct - self._repeated_keys(), additions=2)

    def _repeated_keys(self) -> int:
        return int(np.count_nonzero(self._keys & np.uint64(1))) << self._zero_bits

    def _remainder(self, estimate: int, additions: int) -> int:
        """The total less the estimate. If that is lost in the sample's noise, few keys repeat, and each of
        them is taken to account for so many additions."""
        noise = 4 * (self._total * (2**self._zero_bits - 1)) ** 0.5
        return (
            self._total - estimate if self._total - estimate >= noise else additions * self._repeated_keys()
        )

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
