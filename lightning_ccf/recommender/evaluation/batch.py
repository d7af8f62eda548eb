"""What a model is asked on a split: users' earlier events, and the held-out ones to find."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.network.batching.ragged import owners

# Where histories roll forward, so many of a user's visits are scored, so that no few users decide.
_MOST_VISITS = 20
# Randomized rows are scarce, so far more of those count.
MOST_DAYS = 365
SAMPLED_CANDIDATES = 100
# Sampled candidates come from a stretch of this many items in a shuffled catalogue.
_SAMPLING_POOL = 4096


@dataclass(frozen=True)
class Pairs:
    """(user's row, item) pairs."""

    rows: NDArray[np.int64]
    items: NDArray[np.int64]

    @classmethod
    def of(cls, users: Sequences) -> "Pairs":
        return cls(owners(users), users.items.astype(np.int64))

    @classmethod
    def seen(cls, history: Sequences, are_left_out: bool) -> "Pairs":
        """The pairs that a list must not hold: all of the history's, or none."""
        return cls.of(history) if are_left_out else cls(*np.zeros((2, 0), np.int64))

    def codes(self) -> NDArray[np.int64]:
        return self.rows << 32 | self.items

    def of_users(self, chosen: NDArray[np.bool_]) -> "Pairs":
        """The pairs of the `chosen` users, whose rows are numbered anew."""
        kept = chosen[self.rows]
        return Pairs(np.cumsum(chosen)[self.rows[kept]] - 1, self.items[kept])


@dataclass(frozen=True)
class EvalBatch:
    """`held_out` has each liked item once, or under `rated` every rating; `events` counts repeats too."""

    candidates: str
    history: Sequences
    held_out: Sequences
    events: int
    sampled: Pairs | None = None


def eval_batches(
    users: Sequences,
    split: int,
    candidates: str,
    catalogue: Catalogue,
    horizon: Horizon = Horizon(),  # noqa: B008
) -> Iterator[EvalBatch]:
    """Blocks of the requests that have something to find in this split."""
    asked, start = (users.split == split) & (users.liked | (candidates == "rated")), horizon.start_of(split)
    visits = _MOST_VISITS
    if candidates == "rated":
        asked &= users.at_random == (split in horizon.randomized)
        if split in horizon.randomized:
            horizon, visits = horizon.day_by_day, MOST_DAYS
    if start is not None and horizon.limit and users.times is not None:
        asked &= users.times < start + horizon.limit
    rows = {key: row for row, key in enumerate(users.keys.tolist())} if candidates == "sampled" else {}
    for history, held_out in horizon.requests(users, users.split < split, asked, start, visits):
        events, sampled = len(held_out.items), None
        if candidates != "rated":
            first = np.zeros(events, bool)
            first[np.unique(Pairs.of(held_out).codes(), return_index=True)[1]] = True
            held_out = held_out.only(first)
        elif split in horizon.randomized:
            # An impression and its like may be two rows.
            likes_first = np.argsort(~held_out.liked, kind="stable")
            kept = likes_first[np.unique(Pairs.of(held_out).codes()[likes_first], return_index=True)[1]]
            held_out, events = held_out.only(np.isin(np.arange(events), kept)), len(kept)
        if candidates == "sampled":
            sampled = _never_met(
                users.take([rows[key] for key in history.keys.tolist()]), catalogue.trained, split
            )
        yield EvalBatch(candidates, history, held_out, events, sampled)


def _never_met(users: Sequences, trained: int, split: int) -> Pairs:
    """Up to 100 distinct items for each user. They depend on no seed, so all models meet the same ones."""
    shuffled = np.argsort(mix(np.arange(trained)), kind="stable")
    starts = (mix(users.keys, split) % np.uint64(trained)).astype(np.int64)
    pool = shuffled[(starts[:, None] + np.arange(min(trained, _SAMPLING_POOL))) % trained]
    rows = np.broadcast_to(np.arange(len(users))[:, None], pool.shape)
    met = np.isin(Pairs(rows, pool).codes(), Pairs.of(users).codes())
    priority = np.where(met, np.iinfo(np.uint64).max, mix(users.keys[:, None], split, pool))
    chosen = np.argsort(priority, axis=1)[:, :SAMPLED_CANDIDATES]
    usable = ~np.take_along_axis(met, chosen, axis=1)
    return Pairs(np.nonzero(usable)[0], np.take_along_axis(pool, chosen, axis=1)[usable])
