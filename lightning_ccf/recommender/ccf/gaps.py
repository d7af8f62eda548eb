"""The counterfactual constraint's arithmetic, for n counterfactuals of T targets."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ccf.recommender.network.model import RecommenderModel


class Penalty(NamedTuple):
    """Sums over the `targets` that have at least one counted counterfactual."""

    excess: Tensor
    gap: Tensor
    violations: Tensor
    targets: Tensor


def gaps(
    model: RecommenderModel,
    kind: str,
    factual: Tensor,
    edited: Tensor,
    targets: Tensor,
    negatives: Tensor | None,
) -> Tensor:
    """|s(x, v) - s(x', v)| as [n, T], from states [T, D] and [n, T, D] and the items' rows [T, D + 1].

    s is the `score`, its sigmoid (`probability`), or the score less a negative item's (`margin`).
    """
    if kind != "probability" and model.backbone.scores_by_dot_product():
        direction = targets if negatives is None else targets - negatives
        return ((edited - factual) * direction[:, :-1]).sum(-1).abs()
    states = torch.cat([factual.unsqueeze(0), edited])
    scores = model.score_pairs(states, targets)
    if negatives is not None:
        scores = scores - model.score_pairs(states, negatives)
    if kind == "probability":
        scores = scores.sigmoid()
    return (scores[1:] - scores[0]).abs()


def penalty(gap: Tensor, counted: Tensor, epsilon: float) -> Penalty:
    """max(0, mean over a target's counted counterfactuals of the gap - epsilon). Both are [n, T]."""
    counts = counted.sum(0)
    means = (gap * counted).sum(0) / counts.clamp(min=1)
    excess = (means - epsilon).relu()
    return Penalty(excess.sum(), means.detach().sum(), (excess > 0).sum(), (counts > 0).sum())
