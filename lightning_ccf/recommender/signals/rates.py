"""Each item's rate of likes among the times that it was shown, for logs that have dislikes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.signals.attributes import Attributes
from lightning_ccf.recommender.signals.terms import Floats

# So many events' worth of belief that a user is average, and that an item is like others of its kind.
_USER_EVENTS, _ITEM_EVENTS = 5, 20
# The same belief about a user, as information on a logit.
_USER_INFORMATION = 1.5


@dataclass(frozen=True, eq=False)
class Rates:
    """`logits` [items] are those of a like from a user of average generosity."""

    logits: Floats

    @classmethod
    def of(
        cls, catalogue: Catalogue, expected: NDArray[Any] | None = None, attributes: Attributes | None = None
    ) -> "Rates":
        """`expected` [items] are the likes that an average item would have had from the same users."""
        events, overall = catalogue.events, catalogue.like_rate
        surplus = np.asarray(catalogue.table["likes"]) - (overall * events if expected is None else expected)
        of_its_kind = 0.0 if attributes is None else _explained(attributes, surplus, events)
        rates = overall + (surplus + _ITEM_EVENTS * of_its_kind) / (events + _ITEM_EVENTS)
        return cls(logit(rates.clip(overall / 20, 1 - (1 - overall) / 20)).astype(np.float32))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"logits": self.logits}

    def generosity(self, history: Sequences) -> NDArray[np.float64]:
        """What each user adds to the logits: one Newton step from 0, on the events of known items."""
        history = history.only(history.items < len(self.logits))
        chances, owner = expit(self.logits[history.items]), owners(history)
        surprise, information = (
            np.bincount(owner, each, len(history))
            for each in (history.liked - chances, chances * (1 - chances))
        )
        return surprise / (information + _USER_INFORMATION)


def expected_likes(users: Sequences, overall: float) -> NDArray[np.float64]:
    """For each event, its user's shrunken rate of likes in their other events."""
    owner = owners(users)
    likes, events = np.bincount(owner, users.liked, len(users)), np.diff(users.offsets)
    return (likes[owner] - users.liked + _USER_EVENTS * overall) / (events[owner] - 1 + _USER_EVENTS)


def _explained(attributes: Attributes, surplus: NDArray[Any], events: NDArray[Any]) -> NDArray[np.float64]:
    """The part of each item's surplus rate that a ridge regression on its attributes predicts."""
    from scipy.sparse.linalg import lsqr

    vectors = sparse.hstack([sparse.csr_array(attributes.dense), attributes.coded], format="csr")
    trust = np.sqrt(events / (events + _ITEM_EVENTS / 2))
    weights = lsqr(sparse.diags_array(trust) @ vectors, trust * surplus / events.clip(1), damp=1.0)[0]
    return vectors @ weights
