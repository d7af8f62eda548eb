"""What the ranker of likes reads: rates of likes, and what each user has been shown.

Nothing here depends on the order of a history. The latest events tell of a passing mood, which the old
recommender followed too, so they predict logged likes well and likes of randomly shown items badly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.features import Columns, Features, UserFeatures
from lightning_ccf.recommender.ranking.item_features import ItemFeatures
from lightning_ccf.recommender.ranking.like_ranker import EXPOSURE_WEIGHT, GENEROSITY, RATE, SHOWN
from lightning_ccf.recommender.ranking.sharing import shared
from lightning_ccf.recommender.signals.terms import HeadTerm

# A mean over a user's events is shrunk as if they had this many more, all as expected.
_PRIOR_EVENTS = 3
# Surprises are chances, and are stretched to about the spread of the other features.
_STRETCH = 5


@dataclass(frozen=True, eq=False)
class LikeFeatures(Features):
    """The features of signals that have `rates`, and whose trend is left out."""

    of_likes = True

    @cached_property
    def items(self) -> ItemFeatures:
        assert self.signals.rates is not None
        plain, events = ItemFeatures.of(self.signals, self.repeats), self.catalogue.events
        rate, shown = self.signals.rates.logits, np.log((events + 1) / (events.sum() + len(events)))
        values = np.column_stack([plain.values, rate, shown]).astype(np.float32)
        chances = expit(rate + EXPOSURE_WEIGHT * shown)
        return ItemFeatures([*plain.names, RATE, SHOWN], values, (chances / chances.max()).astype(np.float32))

    def read_of(self, history: Sequences) -> Sequences:
        """Random items are seldom liked, so among logged ones they would make a user seem hard to please."""
        return history if history.randomized is None else history.only(~history.randomized)

    @shared
    def of(self, history: Sequences) -> "UserLikes":
        return UserLikes(self, self.read_of(history))


class UserLikes(UserFeatures):
    """An event's surprise is its like, 1 or 0, less the chance that the item's and the user's rates give."""

    def __init__(self, features: LikeFeatures, history: Sequences) -> None:
        super().__init__(features, history)
        rates = self._signals.rates
        assert rates is not None
        known = history.only(history.items < len(features.catalogue))
        owner, events, generosity = owners(known), np.diff(known.offsets), rates.generosity(known)
        cells, shape = (owner.astype(np.int32), known.items.astype(np.int32)), (len(known), len(rates.logits))
        surprises = known.liked - expit(rates.logits[known.items] + generosity[owner])
        self._shown, self._surprises = (
            sparse.csr_array((each.astype(np.float32), cells), shape)
            for each in (np.ones(len(owner)), surprises)
        )
        knn: Any = self._signals.of_users["item_knn"]
        self._of_neighbours = [HeadTerm(knn.scores(each)) for each in (self._shown, self._surprises)]
        self._events = events + _PRIOR_EVENTS
        likes = np.bincount(owner, known.liked, len(known)) + _PRIOR_EVENTS * features.catalogue.like_rate
        shares = self._items.values[known.items, self._items.names.index(SHOWN)] + np.log(shape[1])
        self.of_users |= {
            GENEROSITY: generosity,
            "like_rate": logit(likes / (events + _PRIOR_EVENTS)),
            "mean_shown": np.bincount(owner, shares, len(known)) / (events + 1),
        }

    def of_pairs(self, items: NDArray[np.int64], users: NDArray[np.int64]) -> Columns:
        signals, rows = self._signals, users[:, None]
        both, columns = (self._shown, self._surprises), super().of_pairs(items, users)
        # For each way to be alike: the sums of likeness to the shown items, plain and weighted by surprise.
        sums = {
            "same": [each[rows, items].toarray() for each in both],
            "neighbours": [each.at(rows, items) for each in self._of_neighbours],
        }
        if signals.attributes is not None:
            parts = zip(*(signals.attributes.sums(each, items, users) for each in both), strict=True)
            sums |= dict(zip(("attributes", "codes"), map(list, parts), strict=True))
        for name, (shown, surprise) in sums.items():
            columns[f"shown_{name}"] = np.arcsinh(shown)
            columns[f"surprise_{name}"] = _STRETCH * surprise / (np.abs(shown) + 1)
        assert signals.tastes is not None
        columns["surprise_tastes"] = (
            _STRETCH * signals.tastes.sums(self._surprises, items, users) / self._events[rows] ** 0.5
        )
        return columns
