"""STAMP (Liu et al. 2018): attention over the events, guided by their mean and by the last one."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.pooled import counts_so_far

# Attention holds a vector for each pair of positions, so it is narrower than the states.
_ATTENTION_DIM = 16


class STAMP(Backbone):
    """The trilinear score <general, recent, item> is a dot product with the state general * recent."""

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.key = nn.Linear(config.dim, _ATTENTION_DIM)
        self.guide = nn.Linear(2 * config.dim, _ATTENTION_DIM, bias=False)
        self.attend = nn.Linear(_ATTENTION_DIM, 1, bias=False)
        self.general = nn.Linear(config.dim, config.dim)
        self.recent = nn.Linear(config.dim, config.dim)
        # A product of two factors near 0 has hardly any gradient.
        nn.init.ones_(self.recent.bias)

    def encode(self, events: Tensor) -> Tensor:
        events = events * self.config.dim**0.5 / 2
        counts = counts_so_far(events)
        means = events.cumsum(1) / counts
        guides = self.guide(torch.cat([events, means], -1))
        # [B, position, earlier event]
        weights = self.attend(torch.sigmoid(guides.unsqueeze(2) + self.key(events).unsqueeze(1))).squeeze(-1)
        attended = weights.tril() @ events / counts.sqrt()
        return torch.tanh(self.general(attended + means)) * torch.tanh(self.recent(events))
