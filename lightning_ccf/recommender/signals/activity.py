"""Counts of each item that the ranker reads beside its trend. All are sums or maxima over users."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.signals.own_items import OwnItems

# These are places among the trend's half-lives. A user is a newcomer for as long as the first.
_NEWCOMER_FOR, _OF_NEWCOMERS, _OF_EQUALS = 2, (1, 3), 2


@dataclass(frozen=True, eq=False)
class Activity:
    """Arrays whose last axis is the items.

    Attributes:
        users: How many users have liked the item.
        returns: How many of them liked it again.
        newcomers: Its trend among users who had only just come, at two half-lives.
        equals: Its trend when a user with n items counts 1 / sqrt(n) for each.
        idle: The time since its last like, in nanoseconds.
    """

    users: NDArray[np.float32]
    returns: NDArray[np.float32]
    newcomers: NDArray[np.float32]
    equals: NDArray[np.float32]
    idle: NDArray[np.float32]

    @classmethod
    def of(cls, users: Sequences, own: OwnItems, size: int, half_lives: list[float], now: int) -> "Activity":
        def total(weights: NDArray[Any] | None) -> NDArray[np.float32]:
            return np.bincount(own.items, weights, size).astype(np.float32)

        sizes, idle = np.bincount(own.rows)[own.rows], np.full(size, np.inf, np.float32)
        returned, newcomers, recency = own.likes > 1, np.zeros((0, size), np.float32), np.ones(len(sizes))
        if users.times is not None:
            times = users.times[own.last]
            ago, returned = np.maximum(now - times, 0), times > users.times[own.first]
            np.minimum.at(idle, own.items, ago.astype(np.float32))
            is_new = times - users.times[users.offsets[own.rows]] <= half_lives[_NEWCOMER_FOR]
            newcomers = np.stack([total(is_new * np.exp2(-ago / half_lives[each])) for each in _OF_NEWCOMERS])
            recency = np.exp2(-ago / half_lives[_OF_EQUALS])
        return cls(total(None), total(returned), newcomers, total(recency / np.sqrt(sizes)), idle)

    def plus(self, other: "Activity") -> "Activity":
        sums = {name: each + getattr(other, name) for name, each in self.arrays().items()}
        return Activity(**sums | {"idle": np.minimum(self.idle, other.idle)})

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {each.name: getattr(self, each.name) for each in fields(self)}
