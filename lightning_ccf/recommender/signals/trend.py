"""Each item's recent trend and its age. No single user decides either, nor the moment that they are for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.task import Engine
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog, map_shard_groups
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH

NEVER = np.iinfo(np.int64).max
_HALF_LIVES = 8
_HALF_LIFE_RATIO = 2.5
# A log has reached a moment once this many of its users, and this share of them, have been seen since.
_LEAST_WITNESSES, _WITNESS_SHARE = 3, 0.002
# The last place of a list should take this many likes, or else one user could fill it.
_LEAST_LIKES = 6


def now_of(users: Sequences) -> int:
    """The latest moment that several of these users have reached."""
    assert users.times is not None
    starts = users.offsets[:-1][np.diff(users.offsets) > 0]
    latest = np.sort(np.maximum.reduceat(users.times, starts))[::-1]
    witnesses = max(_LEAST_WITNESSES, round(_WITNESS_SHARE * len(latest)))
    return int(latest[:witnesses][-1]) if len(latest) else 0


def half_lives_of(log: PreparedLog) -> list[float]:
    """In nanoseconds, from half the span of the training events down to about a thousandth of it."""
    sample = log.sequences(0).learned(TRAIN)
    assert sample.times is not None
    # The first users to come, and not the first events, which may all be one user's.
    starts = np.sort(sample.times[sample.offsets[:-1][np.diff(sample.offsets) > 0]])[:_LEAST_WITNESSES]
    span = now_of(sample) - max(np.quantile(sample.times, 0.01), starts[-1]) if len(starts) else 0.0
    return [max(float(span), 1.0) / 2 / _HALF_LIFE_RATIO**step for step in range(_HALF_LIVES)]


@dataclass(frozen=True, eq=False)
class Trend:
    """decayed[h, item] = sum over the item's likes of 2^(-max(now - time, 0) / half_lives[h]).

    The user with the largest part of such a sum counts only for as much as the next one, and a
    half-life that holds too few likes for a whole list moves towards the next longer one.
    `first_seen` [items] is when an item had its second user, or else its only one, or NEVER.
    """

    half_lives: Sequence[float]
    now: int
    decayed: NDArray[np.float32]
    first_seen: NDArray[np.int64]

    @classmethod
    def of(
        cls, log: PreparedLog, catalogue: Catalogue, half_lives: Sequence[float], through: int, engine: Engine
    ) -> "Trend":
        """Of the events up to and including the split `through`."""
        # Users are hashed to shards, so the first is a random sample of them.
        now = now_of(log.sequences(0).learned(through))
        count = partial(_count, log, catalogue, half_lives, through, now)
        parts = reduce(_UserParts.plus, map_shard_groups(count, log, engine, "Counting trends"))
        decayed = (parts.total - parts.largest + parts.second)[1:].clip(0).astype(np.float32)
        for longer, shorter in pairwise(decayed):
            has, offered = (np.sort(each)[-LIST_LENGTH:][0] for each in (shorter, longer))
            shorter += (longer - shorter) * np.interp(_LEAST_LIKES, [has, offered], [0, 1], left=0)
        age = np.where(parts.second[0] > 0, parts.second[0], parts.largest[0])
        return cls(half_lives, now, decayed, np.where(age > 0, now - age.astype(np.int64), NEVER))

    def ages(self) -> NDArray[np.float64]:
        """In shortest half-lives. An item without events has the age 0."""
        return (self.now - np.minimum(self.first_seen, self.now).astype(np.float64)) / self.half_lives[-1]


@dataclass(frozen=True)
class _UserParts:
    """Of positive values with one for each user and item: the sum and the two largest, as [kinds, items]."""

    total: NDArray[np.float64]
    largest: NDArray[np.float64]
    second: NDArray[np.float64]

    @classmethod
    def of(cls, kinds: Sequence[NDArray[np.float64]], items: NDArray[np.int64], size: int) -> "_UserParts":
        total, largest, second = np.zeros((3, len(kinds), size))
        for kind, values in enumerate(kinds):
            total[kind] = np.bincount(items, values, size)
            np.maximum.at(largest[kind], items, values)
            is_largest = values == largest[kind, items]
            is_shared = np.bincount(items, is_largest, size) > 1
            np.maximum.at(second[kind], items, values * (~is_largest | is_shared[items]))
        return cls(total, largest, second)

    def plus(self, other: "_UserParts") -> "_UserParts":
        """With the parts of other users."""
        second = np.maximum(np.minimum(self.largest, other.largest), np.maximum(self.second, other.second))
        return _UserParts(self.total + other.total, np.maximum(self.largest, other.largest), second)


def _count(
    log: PreparedLog, catalogue: Catalogue, half_lives: Sequence[float], through: int, now: int, shards: range
) -> _UserParts:
    """The first kind is how long ago a user first met an item. A decayed count follows for each half-life."""

    def parts_of(users: Sequences) -> _UserParts:
        assert users.times is not None
        codes, first, pair = np.unique(Pairs.of(users).codes(), return_index=True, return_inverse=True)
        ago = np.maximum(now - users.times.astype(np.float64), 1)
        decayed = [np.bincount(pair, users.liked * np.exp2(-ago / each), len(codes)) for each in half_lives]
        return _UserParts.of([ago[first], *decayed], codes & 0xFFFFFFFF, len(catalogue))

    indexed = IndexedLog(log, catalogue)
    return reduce(_UserParts.plus, (parts_of(indexed.sequences(shard).learned(through)) for shard in shards))
