"""How often and how lately a user has had each of their own items."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import TEST, PreparedLog, Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.signals.terms import PairTerm

# With this share of repeats among the likes, seen items are worth ranking.
LEAST_REPEAT_SHARE = 0.05
# A decayed count below this is as good as none.
FLOOR = 0.03


def repeat_share(log: PreparedLog) -> float:
    """The share of likes, before the test, that are for an item which the user liked at an earlier time."""
    sample = log.sequences(0)
    likes = sample.only(sample.liked & (sample.split < TEST))
    codes = Pairs.of(likes).codes()
    # A line that stands twice in one basket is no return to the item.
    moments = (
        len(codes) if likes.times is None else np.unique(np.stack([codes, likes.times]), axis=1).shape[1]
    )
    return 1 - len(np.unique(codes)) / moments if moments else 0.0


@dataclass(frozen=True)
class Repeats:
    """Terms for the items that a user liked. Times are counted back from the user's latest event.

    `settings` has the `half_lives` in nanoseconds, and the number of `items` in the catalogue.
    """

    settings: dict[str, Any]

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Repeats":
        return cls(settings)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {}

    def terms(self, history: Sequences) -> dict[str, PairTerm]:
        events, counted = Pairs.of(history), history.liked & (history.items < self.settings["items"])
        codes, pair = np.unique(events.codes()[counted], return_inverse=True)
        pairs, counts = Pairs(codes >> 32, codes & 0xFFFFFFFF), np.bincount(pair, minlength=len(codes))
        values: dict[str, NDArray[Any]] = {
            "had": np.ones(len(codes)),
            "had_often": np.log(counts),
            "had_among": np.log(np.bincount(pairs.rows)[pairs.rows]),
        }
        ago = np.zeros(len(pair))
        if history.times is not None:
            ago = np.maximum(history.times[history.offsets[events.rows + 1] - 1] - history.times, 0)[counted]
        for number, half_life in enumerate(self.settings["half_lives"]):
            decayed = np.bincount(pair, np.exp2(-ago / half_life), len(codes))
            values[f"had_lately:{number}"] = np.log1p(decayed / FLOOR)
        return {name: PairTerm(pairs, each.astype(np.float32)) for name, each in values.items()}
