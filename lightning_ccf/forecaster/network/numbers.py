"""Numeric columns as a network's inputs."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_ccf.forecaster.table.profile import QUANTILE_LEVELS, Profile

_RAMPS_IN_ALL, _MOST_RAMPS = 320, 32
_PLAIN_SLOPE, _PLAIN_LIMIT = 1 / 3, 2.0
_EMBEDDED_IN_ALL, _MOST_EMBEDDED, _WAVES = 192, 8, 8
# In radians over a third of a column's ranks.
_FREQUENCY = 3.0


class NumberInputs(nn.Module):
    """Gives each number with its outliers clipped, and as ramps between its quantiles for sharp changes."""

    slope: Tensor
    offset: Tensor
    limit: Tensor

    def __init__(self, profile: Profile, by_knots: bool = False) -> None:
        super().__init__()
        columns = [profile.numeric[name] for name in profile.columns.numeric_features]
        count = min(_MOST_RAMPS, _RAMPS_IN_ALL // max(len(columns), 1))
        levels = np.linspace(0, 1, count + 1 if count > 1 else 1)
        edges = [
            c.standardise(
                np.interp(levels, QUANTILE_LEVELS, c.knots if by_knots and c.knots else c.quantiles)
            )
            for c in columns
        ]
        at = torch.tensor(np.reshape(edges, (len(columns), len(levels))))
        # Between equal quantiles a ramp is flat.
        slope = torch.where(at.diff() > 1e-6, 1 / at.diff(), 0)
        offset = -slope * (at[:, :-1] + at[:, 1:]) / 2
        limit = torch.full((len(levels) - 1,), 0.5)
        plain = {"slope": (slope, _PLAIN_SLOPE), "offset": (offset, 0.0), "limit": (limit, _PLAIN_LIMIT)}
        for name, (of_ramps, first) in plain.items():
            self.register_buffer(name, pad(of_ramps, (1, 0), value=first).float(), persistent=False)
        self.size = self.slope.numel()

    def forward(self, numbers: Tensor) -> Tensor:
        lines = torch.addcmul(self.offset, numbers.nan_to_num()[:, :, None], self.slope)
        return lines.clamp_(-self.limit, self.limit).flatten(1)


class NumberEmbedding(nn.Module):
    """A short learned vector for each number, from its ramps and from waves along its rank.

    After Gorishniy, Rubachev and Babenko (2022). The many columns of a wide table keep their ramps alone.
    """

    def __init__(self, inputs: NumberInputs) -> None:
        super().__init__()
        columns, lines = inputs.slope.shape
        width = min(_MOST_EMBEDDED, _EMBEDDED_IN_ALL // columns) if columns else 0
        self.columns, self.embeds = columns, width > 1
        self.size = columns * (width + 1) if self.embeds else inputs.size
        if self.embeds:
            self.frequencies = nn.Parameter(torch.randn(columns, 1, _WAVES) * _FREQUENCY)
            self.phases = nn.Parameter(torch.rand(columns, 1, _WAVES) * 2 * math.pi)
            of_lines, of_waves = torch.randn(columns, lines, width), torch.randn(columns, _WAVES, width)
            self.weight = nn.Parameter(torch.cat([0.2 * of_lines, 0.1 * of_waves], 1))

    @torch.no_grad()
    def start_smooth(self) -> None:
        """Take the roughness out of the random start. A faint signal would never overwrite it."""
        if self.embeds:
            self.weight[:, 1:-_WAVES] = 0
            self.weight[:, -_WAVES:] /= 10

    def forward(self, inputs: Tensor) -> Tensor:
        """Embed `NumberInputs`'s `[rows, columns * lines]` as `[rows, size]`."""
        if not self.embeds:
            return inputs
        lines = inputs.unflatten(1, (self.columns, -1)).transpose(0, 1)
        waves = (self.phases + 3 * lines[:, :, 1:].mean(2, keepdim=True) * self.frequencies).cos()
        embedded = torch.bmm(torch.cat([lines, waves], 2), self.weight)
        return torch.cat([embedded, lines[:, :, :1] / _PLAIN_SLOPE], 2).transpose(0, 1).flatten(1)
