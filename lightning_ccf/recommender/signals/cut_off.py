"""A cut-off divides a log into the events that may be counted and those that are still to come."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.log.sequences import offsets_of
from lightning_ccf.recommender.network.batching.ragged import owners, places

_HIDDEN_SHARE = 0.1


@dataclass(frozen=True)
class CutOff:
    """The end of the split `through`, or an earlier point that one of the other fields names.

    Attributes:
        moment: Hides the events from this time on, in nanoseconds.
        last_likes: Hides so many of each user's last likes, but never their first.
        draw: Hides a random tenth of the events.
    """

    through: int
    moment: int | None = None
    last_likes: int = 0
    draw: int = 0

    def is_earlier(self, users: Sequences) -> NDArray[np.bool_]:
        earlier = users.split <= self.through
        if self.moment is not None:
            assert users.times is not None
            earlier &= users.times < self.moment
        if self.last_likes:
            likes, owner = offsets_of(users.liked & earlier), owners(users)
            so_far, to_come = (
                likes[1:] - likes[users.offsets[owner]],
                likes[users.offsets[owner + 1]] - likes[1:],
            )
            earlier &= (to_come >= self.last_likes) | (so_far <= 1)
        if self.draw:
            owner = owners(users)
            draws = uniform(derive_seed("cut-off", self.draw), users.keys[owner], places(owner))
            earlier &= draws >= _HIDDEN_SHARE
        return earlier

    def counted(self, users: Sequences) -> Sequences:
        """The events that signals count."""
        return users.only(self.is_earlier(users) & (True if users.counted is None else users.counted))
