"""An order-free backbone, for logs without times."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig


def counts_so_far(events: Tensor) -> Tensor:
    """[1, L, 1]: the number of events up to each position."""
    return torch.ones_like(events[:1, :, :1]).cumsum(1)


class Pooled(Backbone):
    """The mean of the signed events, shrunk towards a learned prior while there are few."""

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.project = nn.Linear(config.dim, config.dim)
        self.log_prior_events = nn.Parameter(torch.ones(()))

    def encode(self, events: Tensor) -> Tensor:
        means = events.cumsum(1) / (counts_so_far(events) + self.log_prior_events.exp())
        return self.project(means * self.config.dim**0.5)
