"""Estimates, from lists that were shown with known propensities, the like rate of lists that were not.

    rate = (likes in the places that were shown + predicted chances in the others + correction) / places

The correction is the predictions' mean error on the shown places, each weighted by its odds against being
shown, times the number of places that were not. The estimate is doubly robust: it is sound if either the
propensities or the predictions are right.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightning_ccf.recommender.evaluation.shown_days import COLUMNS, Array, ShownDay
from lightning_ccf.recommender.evaluation.tally import Sums

_REACH = 1.96
# A lead is read every night and for several rivals, so to be settled it needs more standard errors than that.
_TO_SETTLE = 3
# Without overlap, more than this share of the places rests on no shown row, or on a single one.
_MOST_UNSUPPORTED = 0.1
_ALL = "all rows"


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
