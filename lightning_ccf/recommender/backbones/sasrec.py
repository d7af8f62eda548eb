"""SASRec (Kang and McAuley 2018): causal self-attention over the events."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig


class SASRec(Backbone):
    """Positions enter as a bias of attention towards recent events (ALiBi; Press et al. 2022).

    A chunk may start anywhere in a history, so the distance between events means more than their index.
    """

    deterministic = True
    recency: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.blocks = nn.ModuleList(_Block(config.dim, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dim)
        nn.init.constant_(self.norm.weight, 0.5)
        positions = torch.arange(config.max_history)
        distance = positions[:, None] - positions
        slopes = torch.logspace(-1, -4, config.heads, base=2)
        bias = (-slopes[:, None, None] * distance).masked_fill(distance < 0, float("-inf"))
        self.register_buffer("recency", bias.unsqueeze(0), persistent=False)

    def encode(self, events: Tensor) -> Tensor:
        length = events.shape[1]
        bias = self.recency[:, :, :length, :length].contiguous()
        states = events
        for block in self.blocks:
            states = block(states, bias)
        return self.norm(states)


class _Block(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(dim)
        self.project_in = nn.Linear(dim, 3 * dim)
        self.project_out = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim)
        )

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        batch, length, dim = states.shape
        projected = self.project_in(self.attention_norm(states))
        by_head = projected.view(batch, length, 3, self.heads, dim // self.heads).permute(2, 0, 3, 1, 4)
        queries, keys, values = by_head.unbind(0)
        attended = scaled_dot_product_attention(queries, keys, values, attn_mask=bias.to(queries.dtype))
        states = states + self.project_out(attended.transpose(1, 2).reshape(batch, length, dim))
        return states + self.feed_forward(states)
