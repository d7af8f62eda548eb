"""HSTU (Zhai et al. 2024): gated attention whose weights are not normalised by a softmax."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig


class HSTU(Backbone):
    """Attention has a learned bias for each distance. Time reaches it through the events' `gap` field."""

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dim)
        nn.init.constant_(self.norm.weight, 0.5)

    def encode(self, events: Tensor) -> Tensor:
        steps = torch.arange(events.shape[1], device=events.device)
        states = events * self.config.dim**0.5
        for block in self.blocks:
            states = block(states, steps[:, None] - steps)
        return self.norm(states)


class _Block(nn.Module):
    """U, V, Q, K = SiLU(f1(x));  x + f2(norm(SiLU(Q K' + bias) V / max_history) * U)."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.input_norm, self.attended_norm = nn.LayerNorm(config.dim), nn.LayerNorm(config.dim)
        self.project_in = nn.Linear(config.dim, 4 * config.dim)
        self.project_out = nn.Linear(config.dim, config.dim)
        self.distance_bias = nn.Parameter(torch.zeros(config.max_history))

    def forward(self, states: Tensor, distance: Tensor) -> Tensor:
        batch, length, dim = states.shape
        gate, rest = silu(self.project_in(self.input_norm(states))).split([dim, 3 * dim], -1)
        values, queries, keys = rest.reshape(batch, length, 3, self.heads, dim // self.heads).permute(
            2, 0, 3, 1, 4
        )
        weights = silu(queries @ keys.transpose(-1, -2) + self.distance_bias[distance.clamp(min=0)])
        attended = (weights * (distance >= 0) / len(self.distance_bias)) @ values
        return states + self.project_out(
            self.attended_norm(attended.transpose(1, 2).reshape(batch, length, dim)) * gate
        )
