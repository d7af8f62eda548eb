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

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


class ActivityCounts:
    """Sums the `Activity` of `size` items, at a cost that follows the events added and not the items."""

    def __init__(self, size: int, half_lives: list[float], now: int) -> None:
        self._half_lives, self._now = half_lives, now
        self._users, self._returns, self._equals = np.zeros((3, size))
        self._newcomers = np.zeros((len(_OF_NEWCOMERS) if half_lives else 0, size))
        self._idle = np.full(size, np.inf)

    def add(self, users: Sequences, own: OwnItems) -> None:
        returned, recency, half_lives = own.likes > 1, np.ones(len(own.likes)), self._half_lives
        if users.times is not None:
            times = users.times[own.last]
            ago, returned = np.maximum(self._now - times, 0.0), times > users.times[own.first]
            np.minimum.at(self._idle, own.items, ago)
            is_new = times - users.times[users.offsets[own.rows]] <= half_lives[_NEWCOMER_FOR]
            for sums, each in zip(self._newcomers, _OF_NEWCOMERS, strict=True):
                np.add.at(sums, own.items[is_new], np.exp2(-ago[is_new] / half_lives[each]))
            recency = np.exp2(-ago / half_lives[_OF_EQUALS])
        np.add.at(self._users, own.items, 1.0)
        np.add.at(self._returns, own.items[returned], 1.0)
        np.add.at(self._equals, own.items, recency / np.sqrt(np.bincount(own.rows)[own.rows]))

    def activity(self) -> Activity:
        sums = (self._users, self._returns, self._newcomers, self._equals, self._idle)
        return Activity(*(each.astype(np.float32) for each in sums))
