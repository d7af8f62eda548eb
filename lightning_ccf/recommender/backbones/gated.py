"""The default backbone: a gated linear recurrence in matrix form. It has no loop over positions."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.network.products import linear, padded_rows

# The share of their weight that earlier events lose at each event, in the first head and in the last.
_FIRST_FORGETTING = (0.3, 0.03)
_FIRST_LENGTH = 0.15
_UNSEEN = -1e9


class Gated(Backbone):
    """Each head is a running mean of the events, in which an event sets its own weight and fades the rest."""

    deterministic = True
    starts_from_neighbours = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.blocks = nn.Sequential(*(_Block(config.dim, config.heads) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.dim)
        nn.init.constant_(self.norm.weight, 0.5)

    def first_vectors(self, drawn: Tensor) -> Tensor:
        # Events are normalised anyway, and a rare item would never outgrow a long random vector.
        return drawn * _FIRST_LENGTH

    def encode(self, events: Tensor) -> Tensor:
        return self.norm(self.blocks(events))


class _Block(nn.Module):
    """y + feed_forward(y), where y = norm(x + sum over heads of scale * total / weight), on normed x.

    total_t = keep_t * total_(t-1) + e^(importance_t) * x_t, and `weight` is the same sum of ones.
    """

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.event_norm, self.sum_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.gates, self.widen, self.narrow = (
            nn.Linear(dim, 2 * heads),
            nn.Linear(dim, 2 * dim),
            nn.Linear(2 * dim, dim),
        )
        self.scales = nn.Parameter(torch.full((heads, 1, dim), 2 / heads))
        forgetting = torch.from_numpy(np.geomspace(*_FIRST_FORGETTING, heads)).float()
        self.keeps = nn.Parameter(-forgetting.logit()[:, None])
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)

    def forward(self, events: Tensor) -> Tensor:
        events = self.event_norm(events)
        count, length, dim = events.shape
        means = (self._shares(events).flatten(1, 2) @ events).unflatten(1, (len(self.scales), length))
        summed = self.sum_norm(padded_rows((events + (means * self.scales).sum(1)).flatten(0, 1)))
        states = summed + linear(linear(summed, self.widen).relu(), self.narrow)
        return states[: count * length].view(count, length, dim)

    def _shares(self, events: Tensor) -> Tensor:
        """[B, heads, position, earlier event]: the recurrence unrolled. Each row sums to 1."""
        # A running sum needs more digits than bf16 has.
        importance, keep = self.gates(events).to(self.keeps.dtype).mT.chunk(2, 1)
        logs = importance - logsigmoid(keep + self.keeps).cumsum(2)
        later = logs.new_full((events.shape[1],) * 2, _UNSEEN).triu(1)
        return (logs[:, :, None] + later).softmax(3)
