"""From a block of users' scores to their lists, under a request's rules."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.lists import score_pairs, top_items
from lightning_ccf.recommender.ranking.network_scorer import NetworkScores
from lightning_ccf.recommender.ranking.ranker import FIRST_STAGE_WEIGHT
from lightning_ccf.recommender.ranking.scorers import Cosines, Scores
from lightning_ccf.recommender.ranking.two_stages import RankedScores
from lightning_ccf.recommender.serving.filters import Lifts, Mask, filtered
from lightning_ccf.recommender.serving.index import ItemIndex, Lists
from lightning_ccf.recommender.serving.one_user import OneUser
from lightning_ccf.recommender.serving.rules import Rules

# With fewer allowed items than this share, only those are scored.
_PICKED_SHARE = 0.1
# Under a cap, a list is first sought among so many times its length.
_LOOK_AHEAD = 8


@dataclass(frozen=True)
class Chooser:
    """Lists are items [users, <= k], with -1 where there are too few, and the model's own scores for them.

    Attributes:
        size: The number of items.
        of_chances: Whether the scores are chances, which a boost multiplies. Others are logs already.
    """

    size: int
    of_chances: bool
    one_user: OneUser
    index: ItemIndex | None = None

    def best(self, scores: Scores, hidden: Pairs, rules: Rules, scores_of: Callable[[int], Scores]) -> Lists:
        """`scores_of` gives one user's scores, for a list that its caps have left short."""
        k = rules.k
        items, values = self._ranked(scores, k, hidden, rules)
        if not rules.caps:
            return items[:, :k], values[:, :k]
        lists = _empty(len(items), min(k, self.size))
        for row in range(len(items)):
            filling = _Filling(rules, k)
            goes_on, own = filling.add(items[row], values[row]), None
            while goes_on:
                if own is None:
                    own = scores if len(items) == 1 else scores_of(row)
                allowed = filling.still_allowed(self.size)
                seen = hidden.of_users(np.arange(len(items)) == row)
                more = self._ranked(own, k, seen, replace(rules, allowed=allowed)) if allowed.any() else None
                goes_on = more is not None and filling.add(more[0][0], more[1][0])
            filling.put(lists, row)
        return lists

    def among(self, scores: Scores, users: int, given: Pairs, rules: Rules) -> Lists:
        """The lists of these distinct candidates, which are sorted by their row."""
        values = score_pairs(scores, self.size, given)
        order = np.lexsort((-self._keys(given.items, values, rules), given.rows))
        starts = np.searchsorted(given.rows, np.arange(users + 1))
        lists = _empty(users, min(rules.k, int(np.diff(starts).max(initial=0))))
        for row in range(users):
            own, filling = order[starts[row] : starts[row + 1]], _Filling(rules, lists[0].shape[1])
            filling.add(given.items[own], values[own])
            filling.put(lists, row)
        return lists

    def _keys(
        self, items: NDArray[np.int64], values: NDArray[np.float32], rules: Rules
    ) -> NDArray[np.float32]:
        """What a list is ordered by: the scores with their boosts."""
        if rules.lifts is None:
            return values
        return values * np.exp(rules.lifts[items]) if self.of_chances else values + rules.lifts[items]

    def _ranked(self, scores: Scores, k: int, hidden: Pairs, rules: Rules) -> Lists:
        allowed, lifts = rules.allowed, rules.lifts
        if not isinstance(scores, RankedScores):
            items, values = self._top(scores, k * (_LOOK_AHEAD if rules.caps else 1), hidden, allowed, lifts)
            return items, values if lifts is None else values - lifts[items]

        def retrieve(source: Scores, count: int) -> NDArray[np.int64]:
            # The first stage's scores have a narrower scale than the ranker's.
            is_scaled = lifts is not None and source is scores.sources[0][0]
            own = lifts * np.float32(1 / FIRST_STAGE_WEIGHT) if is_scaled and lifts is not None else lifts
            return self._top(source, count, hidden, allowed, own)[0]

        items, values = scores.ranked(k, retrieve)
        if lifts is None:
            return items, values
        order = np.argsort(-self._keys(items, values, rules), axis=1, kind="stable")
        return np.take_along_axis(items, order, axis=1), np.take_along_axis(values, order, axis=1)

    def _top(self, scores: Scores, k: int, hidden: Pairs, allowed: Mask | None, lifts: Lifts | None) -> Lists:
        index = None if lifts is not None or isinstance(scores, Cosines) else self.index
        is_indexed = index is not None and isinstance(scores, NetworkScores)
        if not is_indexed and (lists := self.one_user.top_items(scores, k, hidden, allowed, lifts)):
            return lists
        if allowed is not None and 0 < np.count_nonzero(allowed) < _PICKED_SHARE * self.size:
            return top_items(filtered(scores, None, lifts), self.size, k, hidden, np.flatnonzero(allowed))[:2]
        if index is not None:
            return index.top_items(scores, k, hidden, allowed)
        return top_items(filtered(scores, allowed, lifts), self.size, k, hidden)[:2]


def _empty(users: int, k: int) -> Lists:
    return np.full((users, k), -1), np.full((users, k), -math.inf, np.float32)


class _Filling:
    """One list, which takes each offered item that no cap bars."""

    def __init__(self, rules: Rules, k: int) -> None:
        self._rules, self._k = rules, k
        self._held = [Counter[int]() for _ in rules.caps]
        self._taken: dict[int, float] = {}

    def add(self, items: NDArray[np.int64], values: NDArray[np.float32]) -> bool:
        """Offer items, the best first. Returns whether a further search could lengthen the list."""
        before = len(self._taken)
        for item, value in zip(items.tolist(), values.tolist(), strict=True):
            if item < 0 or len(self._taken) == self._k:
                break
            caps = [
                (cap.of(item), cap.most, held) for cap, held in zip(self._rules.caps, self._held, strict=True)
            ]
            if all(held[label] < most for labels, most, held in caps for label in labels):
                self._taken[item] = value
                for labels, _, held in caps:
                    held.update(labels)
        return before < len(self._taken) < self._k

    def still_allowed(self, size: int) -> Mask:
        allowed = np.ones(size, bool) if self._rules.allowed is None else self._rules.allowed.copy()
        allowed[list(self._taken)] = False
        for cap, held in zip(self._rules.caps, self._held, strict=True):
            allowed[cap.barred(held)] = False
        return allowed

    def put(self, lists: Lists, row: int) -> None:
        lists[0][row, : len(self._taken)] = list(self._taken)
        lists[1][row, : len(self._taken)] = list(self._taken.values())
