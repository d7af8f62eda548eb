"""The distinct items that each user has liked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs


@dataclass(frozen=True)
class OwnItems(Pairs):
    """Sorted pairs, each with its number of `likes`, and the `first` and `last` of those events.

    `events` lists the likes pair by pair, oldest first.
    """

    likes: NDArray[np.int64]
    first: NDArray[np.int64]
    last: NDArray[np.int64]
    events: NDArray[np.int64]

    @classmethod
    def among(cls, users: Sequences, size: int) -> "OwnItems":
        """Of the first `size` items."""
        events = np.flatnonzero(users.liked & (users.items < size))
        codes = Pairs.of(users).codes()[events]
        order = np.argsort(codes, kind="stable")
        codes, events = codes[order], events[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        likes = np.diff(starts, append=len(codes))
        pairs = codes[starts] >> 32, codes[starts] & 0xFFFFFFFF
        return cls(*pairs, likes, events[starts], events[starts + likes - 1], events)

    def summed(self, of_events: NDArray[np.floating]) -> NDArray[Any]:
        """Each pair's sum of a value that is given for each of `events`."""
        return np.bincount(np.repeat(np.arange(len(self.likes)), self.likes), of_events, len(self.likes))
