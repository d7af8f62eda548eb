"""Checks the model that will be served, since it has learned rows that no score has covered.

Lists may change from one day to the next, even wholly, as a news site's do. So a large change fails the run
only if it loses what known users had liked, and either leaves them all with one list or is not borne out by
what they went on to like.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import IndexedLog, in_sample
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.saved.model import SavedRecommender

_USERS = 256
_WHOLESALE = 0.5
_COLLAPSE = 3
_LEAST_WITNESSES = 3
# Where fewer users than this are seen on two days, as with sessions, newcomers speak for the log's users.
_RETURNING_SHARE = 0.1
_ITEMS_NAMED = 3


def check_served(scored: SavedRecommender, served: SavedRecommender, log: PreparedLog, split: int) -> None:
    """Raises InputError if `served` went wrong in learning the rows of `split`, which `scored` lacks."""
    # Users are hashed to shards, so the first is a random sample of them.
    indexed = IndexedLog(log, served.catalogue)
    users = indexed.sequences(0)
    before, after = (_Lists(each, served, log) for each in (scored, served))
    is_old = users.split < split
    # Each user's latest earlier like is hidden from their history. A sound model finds it as often as before.
    is_latest = np.zeros(len(is_old), bool)
    old_likes = np.flatnonzero(is_old & users.liked)[::-1]
    is_latest[old_likes[np.unique(owners(users)[old_likes], return_index=True)[1]]] = True
    was, now = (each.of(is_old & ~is_latest, is_latest) for each in (before, after))
    kept = np.isin(was.codes[was.items >= 0], now.codes)
    change = 1 - kept.mean() if len(kept) else 0.0
    gained, lost = now.against(was)
    if change <= _WHOLESALE or lost < 2 * gained + 2 * _LEAST_WITNESSES:
        return
    has_collapsed = _COLLAPSE * now.variety < was.variety
    if not has_collapsed:
        is_witness = (users.split == split) & users.liked
        if _come_back(users.only(is_old)):
            is_witness &= _has(users, is_old)[owners(users)]
        gained, lost = after.of(is_old, is_witness).against(before.of(is_old, is_witness))
        if gained >= lost + _LEAST_WITNESSES:
            return
    what = (
        f"collapse from about {was.variety:.0f} different items to {now.variety:.0f}"
        if has_collapsed
        else f"change in {change:.0%} of their places, and known users' new likes do not bear that out"
    )
    rows = _likely_rows(was, now, indexed, users, split)
    raise InputError(
        f"The newest events would make the lists {what}, so no model is saved. The likely rows"
        f"{', among a sample of users' * (log.shards > 1)}:\n{rows}\n"
        "Remove them and give a new --out or, if they are right, add evaluation.check_served=false."
    )


@dataclass(frozen=True)
class _Listed:
    """Users' lists, as `items` [users, LIST_LENGTH] in the served model's numbers, and `hits` [users]."""

    items: NDArray[np.int64]
    hits: NDArray[np.int64]

    @property
    def codes(self) -> NDArray[np.int64]:
        return Pairs(np.arange(len(self.items))[:, None], self.items).codes()

    def shares(self, size: int = 0) -> NDArray[np.float64]:
        """For each item, the share of the lists that hold it."""
        return np.bincount(self.items[self.items >= 0], minlength=size) / len(self.items)

    @property
    def variety(self) -> float:
        """How many items, shown equally often, would make the lists this much alike."""
        shares = self.shares()
        return float(shares.sum() ** 2 / (shares @ shares)) if len(shares) else 0.0

    def against(self, other: "_Listed") -> tuple[int, int]:
        """Count the users for whom these lists are better than the `other`, and those for whom worse."""
        return int((self.hits > other.hits).sum()), int((self.hits < other.hits).sum())


class _Lists:
    """One model's lists for users of the log's first shard."""

    def __init__(self, model: SavedRecommender, served: SavedRecommender, log: PreparedLog) -> None:
        self._scorer = Rankers.of(model, served.config).served
        self._users = IndexedLog(log, model.catalogue).sequences(0)
        self._numbers = np.append(served.catalogue.indices(model.catalogue.ids), -1)
        self._excludes_seen = served.config.evaluation.excludes_seen

    def of(self, is_history: NDArray[np.bool_], is_target: NDArray[np.bool_]) -> _Listed:
        """Make lists for a sample of the users who have a target. The flags are for the shard's events."""
        has_target = _has(self._users, is_target)
        history, targets = (self._users.only(flags).take(has_target) for flags in (is_history, is_target))
        history, targets = (each.take(in_sample(each, _USERS)) for each in (history, targets))
        if not len(history):
            return _Listed(np.zeros((0, LIST_LENGTH), np.int64), np.zeros(0, np.int64))
        seen = Pairs.seen(history, self._excludes_seen)
        items = top_items(self._scorer.scores(history), len(self._scorer.catalogue), LIST_LENGTH, seen)[0]
        is_hit = np.isin(Pairs(np.arange(len(items))[:, None], items).codes(), Pairs.of(targets).codes())
        return _Listed(self._numbers[items], is_hit.sum(axis=1))


def _has(users: Sequences, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Flag the users who have a flagged event."""
    return np.bincount(owners(users)[flags], minlength=len(users)) > 0


def _come_back(users: Sequences) -> bool:
    if users.times is None:
        return True
    users = users.take(np.diff(users.offsets) > 0)
    assert users.times is not None
    stays = users.times[users.offsets[1:] - 1] - users.times[users.offsets[:-1]]
    return bool((stays > DAY).mean() >= _RETURNING_SHARE)


def _likely_rows(was: _Listed, now: _Listed, log: IndexedLog, users: Sequences, split: int) -> str:
    """A line on the new events of each of the items that have entered the most lists."""
    shares = [each.shares(len(log.catalogue)) for each in (was, now)]
    lines, is_known = [], _has(users, users.split < split)
    for item in np.argsort(shares[0] - shares[1], kind="stable")[:_ITEMS_NAMED]:
        rows = np.flatnonzero((users.items == item) & (users.split == split))
        people = np.unique(owners(users)[rows])
        line = (
            f"  item {log.catalogue.ids[item].as_py()!r}, in {shares[1][item]:.0%} of the lists from "
            f"{shares[0][item]:.0%}: {len(rows):,} events of {len(people):,} users"
        )
        if len(rows):
            line += f" ({(~is_known[people]).sum():,} new) such as {users.users[people[0]].as_py()!r}"
        if len(rows) and users.times is not None:
            ends = np.array([users.times[rows].min(), users.times[rows].max()], "datetime64[ns]")
            line += ", from {} to {}".format(*np.datetime_as_string(ends, "m"))
        lines.append(line)
    return "\n".join(lines)
