"""A rating as one number on the scale of a score, for models that predict ratings."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor, nn

from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.recommender.network.fields.base import EventField

_MOST_KNOTS = 32


class _Direction(nn.Module):
    """Maps an event to `grade * direction`. The direction starts as the entry where `mf` reads a value."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(nn.functional.pad(torch.full((1,), 0.5), (dim - 1, 0)))

    def forward(self, vectors: Tensor, grades: Tensor) -> Tensor:
        return grades.unsqueeze(-1) * self.direction


class Grade(EventField):
    """The field logit(the share of lower ratings, ties counting half) - logit(the share of dislikes).

    So likes lie above 0 and dislikes below, whatever the scale of the ratings. A missing rating is 0.
    """

    name = "grade"

    @classmethod
    def found_in(cls, events: Sequences) -> Sequence[Self]:
        if events.ratings is None or np.isnan(events.ratings).all():
            return []
        ratings = np.sort(events.ratings[~np.isnan(events.ratings)])
        knots = np.unique(ratings)
        if len(knots) > _MOST_KNOTS:
            knots = np.unique(np.quantile(ratings, np.linspace(0.01, 0.99, _MOST_KNOTS), method="lower"))
        below = (np.searchsorted(ratings, knots) + np.searchsorted(ratings, knots, "right")) / 2
        border = logit(1 - events.liked.mean()) if 0 < events.liked.mean() < 1 else 0
        return [cls({"ratings": knots.tolist(), "grades": (logit(below / len(ratings)) - border).tolist()})]

    def values(self, events: Sequences) -> NDArray[np.float64]:
        if events.ratings is None:
            return np.zeros(len(events.items))
        return np.nan_to_num(np.interp(events.ratings, self.state["ratings"], self.state["grades"]))

    def module(self, dim: int) -> nn.Module:
        return _Direction(dim)
