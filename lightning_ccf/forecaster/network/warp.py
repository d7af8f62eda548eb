"""The learned, smooth transform of the target that all rows share."""

import itertools
import math

import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.distributions.maps import Chain, Map, PowerWarp, Standardise, Wall
from lightning_ccf.forecaster.table.profile import Target

_MOST_POWER = 3.0
# In units of the target's spread.
_WALL_WIDTH = 0.1
_MOST_STEEPNESS = 3.0


class TargetWarp(nn.Module):
    """A warp that ranges from a logarithm through a line to light tails.

    It has three parameters, and one for each end where rows pile up. With so few, and no bend sharper than
    the target's rounding, it cannot put spikes on tied values.
    """

    ends: Tensor
    anchors: Tensor
    start: Tensor
    pace: Tensor

    def __init__(self, target: Target) -> None:
        super().__init__()
        values = target.values
        step = (target.step or 0.0) / values.scale
        low, high = (values.standardise(values.quantiles[end]) for end in (0, -1))
        # Rows that pile up on one value would draw the bend onto it, and so would one row among few.
        self.least_width = max(min(step, 1.0), min(0.1, 5 * target.tied), 1e-3)
        self.wall_width = max(_WALL_WIDTH, step / 4)
        sides = ((target.floor, low, -1), (target.ceiling, high, 1))
        self.walls = [(at + side * step / 2, side) for end, at, side in sides if end is not None]
        anchors = [values.standardise(values.quantile(level)) for level in (0.16, 0.84)]
        anchors = anchors if anchors[0] < anchors[1] else [low, high]
        self.register_buffer("ends", torch.tensor([low - step / 2, high + step / 2]), persistent=False)
        self.register_buffer("anchors", torch.tensor(anchors), persistent=False)
        self.register_buffer("start", torch.zeros(3 + len(self.walls)))
        self.register_buffer("pace", torch.ones(()))
        self.change = nn.Parameter(torch.zeros(3 + len(self.walls)))

    def candidates(self) -> Tensor:
        """List the parameters that the warp may start from, one set a row."""
        low, high = self.ends.tolist()
        pivots = [0.0, *(end for gap in (0.003, 0.03, 0.3) for end in (low - gap, high + gap))]
        log_widths = [math.log(width) for width in (0.003, 0.05, 1.0)]
        powers = [-math.log(_MOST_POWER / power - 1) for power in (0.05, 0.25, 0.5, 0.75, 1.0, 1.5)]
        steepness = [(-3.0, -0.5, 1.0)] * len(self.walls)
        return torch.tensor(list(itertools.product(pivots, log_widths, powers, *steepness)))

    def at(self, start: Tensor) -> Map:
        """The warp near `start`, `[parameters, ...]`. The anchors stay at -1 and 1, whatever its shape."""
        pivot, log_width, power, *steepness = start
        change = (self.pace * self.change).unbind()
        width = self.least_width + (log_width + change[1]).exp()
        # A step of the optimiser moves the pivot by a share of its distance from the data.
        reach = (pivot - pivot.clamp(*self.ends)).abs() + self.least_width + log_width.exp()
        power = _MOST_POWER * (power + change[2]).sigmoid()
        walls = [
            Wall(at, self.wall_width, side * _MOST_STEEPNESS * (steepness[k] + change[3 + k]).sigmoid())
            for k, (at, side) in enumerate(self.walls)
        ]
        points = torch.cat([self.ends, self.anchors]).view(4, *[1] * pivot.ndim)
        for wall in walls:
            points = wall.forward(points)[0]
        warp = PowerWarp(pivot + reach * change[0], width, power, points[0], points[1])
        low, high = warp.curve(points[2:])[0]
        return Chain(*walls, warp, Standardise((low + high) / 2, (high - low) / 2))

    def forward(self) -> Map:
        return self.at(self.start)
