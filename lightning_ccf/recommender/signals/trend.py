"""Each item's recent trend and its age. No single user decides either, nor the moment that they are for."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog, Sequences
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.network.batching.ragged import distinct, owners
from lightning_ccf.recommender.signals.own_items import OwnItems

NEVER = np.iinfo(np.int64).max
_HALF_LIVES = 8
_HALF_LIFE_RATIO = 2.5
# A log has reached a moment once a quarter of a usual day's users have been seen since. It takes at least
# so many users, and at most this share of all.
_LEAST_WITNESSES, _MOST_WITNESSES = 3, 0.03
# The last place of a list should take this many users, or else one of them could fill it.
_LEAST_USERS = 6


def now_of(users: Sequences) -> int:
    """The latest moment that several of these users have reached."""
    assert users.times is not None
    if not len(users.times):
        return 0
    latest = np.sort(np.maximum.reduceat(users.times, users.offsets[:-1][np.diff(users.offsets) > 0]))[::-1]
    days = users.times // DAY
    days = days[(np.diff(days, prepend=0) != 0) | (np.diff(owners(users), prepend=-1) != 0)]
    usual = np.median(np.unique(days, return_counts=True)[1])
    witnesses = max(_LEAST_WITNESSES, round(min(usual / 4, _MOST_WITNESSES * len(latest))))
    return int(latest[:witnesses][-1])


def half_lives_of(log: PreparedLog) -> list[float]:
    """In nanoseconds, from half the span of the training events down to about a thousandth of it."""
    sample = log.sequences(0).learned(TRAIN)
    if sample.times is None:
        return []
    # The first users to come, and not the first events, which may all be one user's.
    starts = np.sort(sample.times[sample.offsets[:-1][np.diff(sample.offsets) > 0]])[:_LEAST_WITNESSES]
    span = now_of(sample) - max(np.quantile(sample.times, 0.01), starts[-1]) if len(starts) else 0.0
    return [max(float(span), 1.0) / 2 / _HALF_LIFE_RATIO**step for step in range(_HALF_LIVES)]


@dataclass(frozen=True, eq=False)
class Trend:
    """decayed[h, item] = sum over users of 2^(-max(now - their last like of it, 0) / half_lives[h]).

    A half-life that holds too few users for a whole list moves towards the next longer one.
    `first_seen` [items] is when an item had its second liker, or else its only one, or NEVER.
    """

    half_lives: list[float]
    now: int
    decayed: NDArray[np.float32]
    first_seen: NDArray[np.int64]

    def ages(self) -> NDArray[np.float64]:
        """In shortest half-lives. An item without events has the age 0."""
        return (self.now - np.minimum(self.first_seen, self.now).astype(np.float64)) / self.half_lives[-1]


class TrendCounts:
    """Sums the `Trend` of `size` items, at a cost that follows the events added and not the items."""

    def __init__(self, size: int, half_lives: list[float], now: int) -> None:
        self._half_lives, self._now = half_lives, now
        self._decayed = np.zeros((len(half_lives), size))
        # These are the times at which each item met its first two users.
        self._met: NDArray[np.int64] = np.full((2, size), NEVER)

    def add(self, users: Sequences, own: OwnItems) -> None:
        assert users.times is not None
        ago = np.maximum(self._now - users.times[own.last].astype(np.float64), 0)
        for sums, half_life in zip(self._decayed, self._half_lives, strict=True):
            np.add.at(sums, own.items, np.exp2(-ago / half_life))
        is_sooner = users.times[own.first] < self._met[1, own.items]
        touched = distinct(own.items[is_sooner])[0]
        items = np.concatenate([own.items[is_sooner], touched, touched])
        times = np.append(users.times[own.first[is_sooner]], self._met[:, touched])
        order = np.lexsort((times, items))
        starts = np.searchsorted(items[order], touched)
        self._met[:, touched] = times[order[np.stack([starts, starts + 1])]]

    def trend(self) -> Trend:
        decayed = self._decayed.astype(np.float32)
        for longer, shorter in pairwise(decayed):
            has, offered = (np.sort(each)[-LIST_LENGTH:][0] for each in (shorter, longer))
            shorter += (longer - shorter) * np.interp(_LEAST_USERS, [has, offered], [0, 1], left=0)
        first, second = self._met
        return Trend(self._half_lives, self._now, decayed, np.where(second < NEVER, second, first))
