"""The lists that users were shown with known propensities, set against those that a scorer would make."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.prepared import TEST, Sequences
from lightning_ccf.recommender.evaluation.batch import MOST_DAYS, Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.ranking.two_stages import gives_chances, scores_at
from lightning_ccf.recommender.signals.rates import Rates

Array = NDArray[np.float64]
# What is summed over a user's listed places. The last three are over those that were shown.
COLUMNS = ("places", "likes", "unshown", "odds", "odds_times_errors", "odds_squared")
# The folder of those sums in a run.
FOLDER = "per_user_traffic"


@dataclass(frozen=True)
class ShownDay:
    """For a block of requests, each of one user and day: the `pairs` shown, sorted and distinct."""

    history: Sequences
    pairs: Pairs
    liked: NDArray[np.bool_]
    odds: Array

    @classmethod
    def among(cls, users: Sequences, horizon: Horizon) -> Iterator["ShownDay"]:
        """The test rows that have a propensity. A like in another row of that day and pair counts too."""
        assert users.propensities is not None
        is_test, codes = users.split == TEST, Pairs.of(users).codes()
        is_shown = is_test & np.isfinite(users.propensities)
        asked = is_shown | (is_test & users.liked & np.isin(codes, codes[is_shown]))
        for history, rows in horizon.day_by_day.requests(users, ~is_test, asked, None, MOST_DAYS):
            assert rows.propensities is not None
            has_list = np.bincount(Pairs.of(rows).rows, np.isfinite(rows.propensities), len(rows)) > 0
            history, rows = history.take(has_list), rows.take(has_list)
            assert rows.propensities is not None
            codes, is_known = Pairs.of(rows).codes(), np.isfinite(rows.propensities)
            shown, first = np.unique(codes[is_known], return_index=True)
            odds = 1 / rows.propensities[is_known][first].astype(np.float64) - 1
            if len(shown):
                yield cls(
                    history, Pairs(shown >> 32, shown & 0xFFFFFFFF), np.isin(shown, codes[rows.liked]), odds
                )

    def scored(self, scorers: Mapping[str, Scorer], served: Scorer, excludes_seen: bool) -> dict[str, Array]:
        """`by_user` for each scorer. The predictions are the `served` one's chances, or else plain rates."""
        history, size, own, found = self.history, len(served.catalogue), served.scores(self.history), {}
        seen = Pairs.seen(history, excludes_seen)
        rates = None if gives_chances(served) else Rates.of(served.catalogue)
        for name, scorer in scorers.items():
            lists = top_items(own if scorer is served else scorer.scores(history), size, LIST_LENGTH, seen)[0]
            if rates is None:
                found[name] = self.by_user(lists, scores_at(own, lists.clip(0)).numpy())
            else:
                found[name] = self.by_user(
                    lists, expit(rates.logits[lists] + rates.generosity(history)[:, None])
                )
        return found

    def table(self, by_user: Array) -> pa.Table:
        return pa.table(
            {"user": self.history.users.take(self.firsts), **dict(zip(COLUMNS, by_user.T, strict=True))}
        )

    @property
    def days(self) -> set[int]:
        return set() if self.history.moments is None else set((self.history.moments // DAY).tolist())

    def by_user(self, lists: NDArray[np.int64], predicted: NDArray[np.floating]) -> Array:
        """[users, COLUMNS] for the requests' `lists`, with the `predicted` chance of each of their places."""
        codes, listed = self.pairs.codes(), Pairs(np.arange(len(lists))[:, None], lists).codes()
        at = np.searchsorted(codes, listed).clip(max=len(codes) - 1)
        is_real, is_shown = lists >= 0, codes[at] == listed
        liked, odds = self.liked[at], self.odds[at] * is_shown
        likes = np.where(is_shown, liked, np.where(is_real, predicted, 0))
        cells = (
            is_real,
            likes,
            is_real & ~is_shown,
            odds,
            odds * (liked - np.where(is_real, predicted, 0)),
            odds**2,
        )
        by_request = np.stack([each.sum(axis=1, dtype=np.float64) for each in cells], axis=1)
        return np.add.reduceat(by_request, self.firsts)

    @property
    def firsts(self) -> NDArray[np.int64]:
        """Each user's first request."""
        return np.flatnonzero(np.append(True, np.diff(self.history.keys) != 0))
