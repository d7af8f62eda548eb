"""The `mf` and `ncr` of 0.1.0."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.mf import LEAST_RIDGE, fold_in
from lightning_ccf.recommender.backbones.ncr import NCR, SCORE_SCALE


class FirstMF(Backbone):
    """The user vector is `argmin_u sum_i (sign_i - u . v_i)^2 + ridge |u|^2`."""

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        del self.dislike
        self.log_ridge = nn.Parameter(torch.ones(()))
        self.log_scale = nn.Parameter(torch.ones(()))

    def embed(self, vectors: Tensor, signs: Tensor) -> Tensor:
        return vectors * signs.unsqueeze(-1)

    def encode(self, events: Tensor) -> Tensor:
        ridge = self.log_ridge.exp() + LEAST_RIDGE
        return fold_in(events, torch.ones_like(events[..., :1]), ridge) * self.log_scale.exp()


class FirstNCR(NCR):
    """The state is the history's own expression, and the score is the truth of its OR with the candidate."""

    encode = NCR.negated_histories
    regulariser = NCR.breach_of_laws

    def score(self, states: Tensor, candidates: Tensor) -> Tensor:
        return self.logical_or(states.unsqueeze(-2), candidates.unsqueeze(-3)) @ self.true * SCORE_SCALE
