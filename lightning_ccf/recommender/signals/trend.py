"""Each item's recent trend and its age: sums over events, which merge across shards and days."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.task import Engine
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog, map_shard_groups

NEVER = np.iinfo(np.int64).max
_HALF_LIVES = 8
_HALF_LIFE_RATIO = 2.5


def half_lives_of(log: PreparedLog) -> list[float]:
    """In nanoseconds, from half the span of the training events down to about a thousandth of it."""
    sample = log.sequences(0)
    assert sample.times is not None
    times = sample.times[sample.split == TRAIN]
    span = float(np.ptp(np.quantile(times, [0.01, 1]))) if len(times) else 0.0
    return [max(span, 1.0) / 2 / _HALF_LIFE_RATIO**step for step in range(_HALF_LIVES)]


@dataclass(frozen=True, eq=False)
class Trend:
    """decayed[h, item] = sum over the item's likes of 2^(-(now - time) / half_lives[h]).

    `first_seen` [items] is the time of each item's first event, or NEVER.
    """

    half_lives: Sequence[float]
    now: int
    decayed: NDArray[np.float32]
    first_seen: NDArray[np.int64]

    @classmethod
    def empty(cls, half_lives: Sequence[float], items: int) -> "Trend":
        return cls(half_lives, -NEVER, np.zeros((len(half_lives), items), np.float32), np.full(items, NEVER))

    def plus(self, other: "Trend") -> "Trend":
        now = max(self.now, other.now)
        decayed = self._decayed_to(now) + other._decayed_to(now)
        return Trend(self.half_lives, now, decayed, np.minimum(self.first_seen, other.first_seen))

    def with_split(self, log: PreparedLog, catalogue: Catalogue, split: int, engine: Engine) -> "Trend":
        """With the events of one split of the log added."""
        count = partial(_count, log, catalogue, self.half_lives, split)
        return reduce(Trend.plus, map_shard_groups(count, log, engine, "Counting trends"), self)

    def renumbered(self, old: Catalogue, new: Catalogue) -> "Trend":
        grown, places = Trend.empty(self.half_lives, len(new)), new.indices(old.ids)
        grown.decayed[:, places], grown.first_seen[places] = self.decayed, self.first_seen
        return Trend(self.half_lives, self.now, grown.decayed, grown.first_seen)

    def ages(self) -> NDArray[np.float64]:
        """In shortest half-lives. An item without events has the age 0."""
        return (self.now - np.minimum(self.first_seen, self.now).astype(np.float64)) / self.half_lives[-1]

    def _decayed_to(self, now: int) -> NDArray[np.float32]:
        kept = np.exp2(float(self.now - now) / np.array(self.half_lives))
        return self.decayed * kept[:, None].astype(np.float32)


def _count(
    log: PreparedLog, catalogue: Catalogue, half_lives: Sequence[float], split: int, shards: range
) -> Trend:
    indexed, size = IndexedLog(log, catalogue), len(catalogue)
    total = Trend.empty(half_lives, size)
    for users in map(indexed.sequences, shards):
        assert users.times is not None
        chosen = users.split == split
        if chosen.any():
            items, times, liked = users.items[chosen], users.times[chosen], users.liked[chosen]
            now, first_seen = int(times.max()), np.full(size, NEVER)
            np.minimum.at(first_seen, items, times)
            ago = now - times.astype(np.float64)
            decayed = [np.bincount(items, liked * np.exp2(-ago / each), size) for each in half_lives]
            total = total.plus(Trend(half_lives, now, np.array(decayed, np.float32), first_seen))
    return total
