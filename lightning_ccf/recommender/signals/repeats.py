"""How often and how lately a user has had each of their own items."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.signals.activity import Activity
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.terms import Floats, PairTerm

# With this share of repeats among the likes, seen items are worth ranking.
LEAST_REPEAT_SHARE = 0.05
# A decayed count below this is as good as none.
FLOOR = 0.03
_PRIOR_USERS = 5


def repeat_share(log: PreparedLog) -> float:
    """The share of likes, before the test, that are for an item which the user liked at an earlier time."""
    sample = log.sequences(0).learned(VALIDATION)
    likes = sample.only(sample.liked)
    if not len(codes := Pairs.of(likes).codes()):
        return 0.0
    # A line that stands twice in one basket is no return to the item.
    visits = codes if likes.times is None else np.unique(np.stack([codes, likes.times]), axis=1)[0]
    made, distinct = (np.bincount(each >> 32) for each in (visits, np.unique(codes)))
    made, distinct = made[made > 0], distinct[made > 0]
    # The busiest users weigh no more than the others near them, so that no one of them makes the choice.
    return float(np.average(1 - distinct / made, weights=np.minimum(made, np.quantile(made, 0.9))))


@dataclass(frozen=True, eq=False)
class Repeats:
    """Terms for the items that a user liked. Times are counted back from the user's latest event.

    `settings` has the `half_lives` in nanoseconds. `loyalty` [items] is the log of an item's likes for each
    user who liked it: high for milk, and near 0 for a kettle.
    """

    settings: dict[str, Any]
    loyalty: Floats

    @classmethod
    def of(cls, catalogue: Catalogue, activity: Activity, settings: dict[str, Any]) -> "Repeats":
        loyalty = np.log(
            (np.asarray(catalogue.table["likes"]) + _PRIOR_USERS) / (activity.users + _PRIOR_USERS)
        )
        return cls(settings, loyalty.astype(np.float32))

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Repeats":
        return cls(settings, **arrays)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"loyalty": self.loyalty}

    def terms(self, history: Sequences) -> dict[str, PairTerm]:
        own = OwnItems.among(history, len(self.loyalty))
        values: dict[str, NDArray[Any]] = {
            "had": np.ones(len(own.likes)),
            "had_often": np.log(own.likes),
            "had_staple": self.loyalty[own.items],
            "had_among": np.log(np.bincount(own.rows)[own.rows]),
        }
        ago = np.zeros(len(own.events))
        if history.times is not None:
            latest = history.times[history.offsets[np.repeat(own.rows, own.likes) + 1] - 1]
            ago = np.maximum(latest - history.times[own.events], 0)
        for number, half_life in enumerate(self.settings["half_lives"]):
            values[f"had_lately:{number}"] = np.log1p(own.summed(np.exp2(-ago / half_life)) / FLOOR)
        return {name: PairTerm(own, each.astype(np.float32)) for name, each in values.items()}
