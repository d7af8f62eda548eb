"""How often and how lately a user has had each of their own items."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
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
    def fit(cls, likes: Sequences, items: int, settings: dict[str, Any]) -> "Repeats":
        users = np.bincount(np.unique(Pairs.of(likes).codes()) & 0xFFFFFFFF, minlength=items)
        events = np.bincount(likes.items, minlength=items)
        return cls(settings, np.log((events + _PRIOR_USERS) / (users + _PRIOR_USERS)).astype(np.float32))

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Repeats":
        return cls(settings, **arrays)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"loyalty": self.loyalty}

    def terms(self, history: Sequences) -> dict[str, PairTerm]:
        events, counted = Pairs.of(history), history.liked & (history.items < len(self.loyalty))
        codes, pair = np.unique(events.codes()[counted], return_inverse=True)
        pairs, counts = Pairs(codes >> 32, codes & 0xFFFFFFFF), np.bincount(pair, minlength=len(codes))
        values: dict[str, NDArray[Any]] = {
            "had": np.ones(len(codes)),
            "had_often": np.log(counts),
            "had_staple": self.loyalty[pairs.items],
            "had_among": np.log(np.bincount(pairs.rows)[pairs.rows]),
        }
        ago = np.zeros(len(pair))
        if history.times is not None:
            ago = np.maximum(history.times[history.offsets[events.rows + 1] - 1] - history.times, 0)[counted]
        for number, half_life in enumerate(self.settings["half_lives"]):
            decayed = np.bincount(pair, np.exp2(-ago / half_life), len(codes))
            values[f"had_lately:{number}"] = np.log1p(decayed / FLOOR)
        return {name: PairTerm(pairs, each.astype(np.float32)) for name, each in values.items()}
