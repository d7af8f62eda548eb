"""The sum of the last event, a fading mean of the earlier ones, and a GRU."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.gru_steps import gru_states

# How much of an event's weight is left one event later, before training moves them.
_FIRST_RATES = (0.5, 0.8, 0.95, 0.99)
_FIRST_LENGTH = 0.15


class Hybrid(Backbone):
    """Sparse logs reward the last event, long ones a lasting taste, and the GRU learns what order adds.

    state = norm(h + feed_forward(h)),  h = norm(event + fading mean + GRU),  on layer-normed events.
    """

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        dim = config.dim
        self.event_norm, self.sum_norm, self.norm = (nn.LayerNorm(dim) for _ in range(3))
        self.rates = nn.Parameter(torch.tensor(_FIRST_RATES).logit())
        self.rate_weights = nn.Parameter(torch.zeros(len(_FIRST_RATES)))
        self.mean_scale = nn.Parameter(torch.full((dim,), 2.0))
        self.gru = nn.GRU(dim, dim, config.layers, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))
        nn.init.constant_(self.norm.weight, 0.5)

    def first_vectors(self, drawn: Tensor) -> Tensor:
        # Events are normalised anyway, and a rare item would never outgrow a long random vector.
        return drawn * _FIRST_LENGTH

    def encode(self, events: Tensor) -> Tensor:
        events = self.event_norm(events)
        means = self._fading(events.shape[1]) @ events
        summed = self.sum_norm(torch.addcmul(events, means, self.mean_scale) + gru_states(self.gru, events))
        return self.norm(summed + self.feed_forward(summed))

    def _fading(self, length: int) -> Tensor:
        """[position, earlier event]: a mix of exponentially decaying weights, which sum to 1."""
        steps = torch.arange(length, device=self.rates.device)
        distance = steps[:, None] - steps
        weights = (nn.functional.logsigmoid(self.rates)[:, None, None] * distance.clamp(min=0)).exp() * (
            distance >= 0
        )
        return (weights / weights.sum(-1, keepdim=True) * self.rate_weights.softmax(0)[:, None, None]).sum(0)
