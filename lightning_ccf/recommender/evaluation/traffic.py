"""Estimates, from lists that were shown with known propensities, the like rate of lists that were not.

    rate = (likes in the places that were shown + predicted chances in the others + correction) / places

The correction is the predictions' mean error on the shown places, each weighted by its odds against being
shown, times the number of places that were not. The estimate is doubly robust: it is sound if either the
propensities or the predictions are right.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.prepared import TEST, Sequences
from lightning_ccf.recommender.evaluation.batch import MOST_DAYS, Pairs
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.evaluation.tally import Sums

Array = NDArray[np.float64]
# What is summed over a user's listed places. The last three are over those that were shown.
COLUMNS = ("places", "likes", "unshown", "odds", "odds_times_errors", "odds_squared")
# The folder of those sums in a run.
FOLDER = "per_user_traffic"
_REACH = 1.96
# A lead is read every night and for several rivals, so to be settled it needs more standard errors than that.
_TO_SETTLE = 3
# Without overlap, more than this share of the places rests on no shown row, or on a single one.
_MOST_UNSUPPORTED = 0.1
_ALL = "all rows"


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


@dataclass
class Traffic:
    """Sums over users, which merge across shards and updates. Each scorer is paired with a `reference`.

    A scorer's sum is that of the outer products of a user's [1, own COLUMNS, the reference's COLUMNS].
    """

    reference: str
    sums: Sums = field(default_factory=Sums)
    days: set[int] = field(default_factory=set)

    def add_rows(self, day: ShownDay) -> None:
        self.sums.add([(_ALL, (len(day.liked), day.liked.sum(), day.odds.sum(), day.odds @ day.odds))])
        self.days |= day.days

    def add(self, by_user: Mapping[str, Array]) -> None:
        for name, own in by_user.items():
            both = np.column_stack([np.ones(len(own)), own, by_user[self.reference]])
            self.sums.add([(name, both.T @ both)])

    def merge(self, other: "Traffic") -> None:
        """A scorer that only one of them has would be judged on other days, and is dropped."""
        both = self.sums.keys() & other.sums.keys() if self.sums and other.sums else self.sums | other.sums
        self.sums.add(other.sums.items())
        self.sums = Sums({name: each for name, each in self.sums.items() if name in both})
        self.days |= other.days

    @classmethod
    def restored(cls, details: Mapping[str, Any], with_scorers: bool = True) -> "Traffic":
        state = details["state"]
        sums = {name: np.array(each) for name, each in state["sums"].items() if with_scorers or name == _ALL}
        return cls(state["reference"], Sums(sums), set(state["days"]))

    def details(self) -> dict[str, Any]:
        """`estimates` has each scorer's `like_rate`, and the reference's `lead` over it, or else None."""
        rows, likes, *_ = self.sums[_ALL]
        sums = {name: each.tolist() for name, each in self.sums.items()}
        return {
            "rows": int(rows),
            "days": len(self.days),
            "like_rate": float(likes / rows),
            "estimates": {
                name: self._estimate(each) if likes < rows else None
                for name, each in self.sums.items()
                if name != _ALL
            },
            "state": {"reference": self.reference, "sums": sums, "days": sorted(self.days)},
        }

    def _estimate(self, products: Array) -> dict[str, Any] | None:
        totals = products[0, 1:].reshape(2, -1)
        own, reference = (_Estimate.of(each, self.sums[_ALL]) for each in totals)
        if own is None:
            return None
        users, none = products[0, 0], np.zeros(len(COLUMNS))

        def reach(slopes: list[Array], *estimates: _Estimate) -> float:
            """The delta method over users. The slopes are those of ratios, so their sum needs no centring."""
            line = np.concatenate(slopes)
            variance = max(line @ products[1:, 1:] @ line, 0) * users / max(users - 1, 1)
            return _REACH * math.sqrt(variance + sum(each.unseen_variance for each in estimates))

        width = reach([own.slopes, none], own) + own.unsupported
        found = {"like_rate": own.rate, "low": max(own.rate - width, 0), "high": min(own.rate + width, 1)}
        if reference is None or np.array_equal(totals[0], totals[1]):
            return found
        lead, blind = reference.rate - own.rate, own.unsupported + reference.unsupported
        width = reach([-own.slopes, reference.slopes], own, reference)
        # The width falls with the root of the traffic, and the part without support does not fall.
        growth = (width * _TO_SETTLE / _REACH / (abs(lead) - blind)) ** 2 if abs(lead) > blind else None
        settled, width = growth is not None and growth <= 1, width + blind
        more_days = (
            math.ceil(len(self.days) * max(growth - 1, 0)) if growth is not None and self.days else None
        )
        interval = {"mean": lead, "low": lead - width, "high": lead + width}
        return found | {"lead": interval | {"settled": settled, "more_days": more_days}}


@dataclass(frozen=True)
class _Estimate:
    """A rate, and its `slopes` in the sums of the COLUMNS.

    Attributes:
        unseen_variance: What one more randomly shown place would add. The heaviest are the likeliest to lack.
        unsupported: The share of the places that the shown ones cannot stand for, even allowing for chance.
    """

    rate: float
    slopes: Array
    unseen_variance: float
    unsupported: float

    @classmethod
    def of(cls, totals: Array, of_all_rows: Array) -> "_Estimate | None":
        """None where the lists have no overlap with the traffic."""
        places, likes, unshown, odds, errors, squares = totals.tolist()
        rows, all_likes, all_odds, all_squares = of_all_rows.tolist()
        one_more = min(unshown, all_squares / all_odds) if all_odds else 0.0
        unsupported = max(0.0, unshown - odds - 3 * math.sqrt(squares + one_more**2))
        on_one_row = unshown * one_more / (odds + one_more) if one_more else 0.0
        if not places or max(unsupported, on_one_row) > _MOST_UNSUPPORTED * places:
            return None
        error, stretch = (errors / odds, unshown / odds) if odds else (0.0, 0.0)
        rate = (likes + unshown * error) / places
        slopes = np.array([-rate, 1, error, -stretch * error, stretch, 0]) / places
        spread = max(each * (1 - each) for each in (rate, (all_likes + 1) / (rows + 2)))
        return cls(min(max(rate, 0), 1), slopes, spread * (on_one_row / places) ** 2, unsupported / places)
