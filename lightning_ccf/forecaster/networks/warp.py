"""The learned, smooth transform of the target that all rows share."""

import itertools
import math

import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.distributions.maps import Chain, Map, PowerWarp, Standardise
from lightning_ccf.forecaster.table.profile import Target

_MOST_POWER = 3.0


class TargetWarp(nn.Module):
    """Three numbers, from a logarithm through a straight line to light tails.

    With so few, and a bend no sharper than the target's rounding, it cannot put spikes on tied values.
    """

    ends: Tensor
    anchors: Tensor

    def __init__(self, target: Target) -> None:
        super().__init__()
        values = target.values
        step = (target.step or 0.0) / values.scale
        low, high = (values.standardise(values.quantiles[end]) for end in (0, -1))
        # Rows that pile up on one value would draw the bend onto it.
        self.least_width = max(step, 0.1 if target.tied > 0.01 else 1e-3)
        self.register_buffer("ends", torch.tensor([low - step / 2, high + step / 2]), persistent=False)
        anchors = [values.standardise(values.quantile(level)) for level in (0.16, 0.84)]
        anchors = anchors if anchors[0] < anchors[1] else [low, high]
        self.register_buffer("anchors", torch.tensor(anchors), persistent=False)
        self.register_buffer("start", torch.zeros(3))
        self.change = nn.Parameter(torch.zeros(3))

    def candidates(self) -> Tensor:
        """Settings to start from, `[settings, 3]`."""
        low, high = self.ends.tolist()
        pivots = [0.0] + [
            end + side * gap for end, side in ((low, -1), (high, 1)) for gap in (0.003, 0.03, 0.3)
        ]
        shapes = itertools.product(pivots, (0.003, 0.05, 1.0), (0.05, 0.25, 0.5, 0.75, 1.0, 1.5))
        return torch.tensor([(p, math.log(w), -math.log(_MOST_POWER / d - 1)) for p, w, d in shapes])

    def at(self, start: Tensor) -> Map:
        """The warp near `start`, `[3, ...]`. It keeps the anchors at -1 and 1, whatever its shape."""
        pivot, log_width, power = start
        width = self.least_width + (log_width + self.change[1]).exp()
        # A step of the optimiser moves the pivot by a share of its distance from the data.
        reach = (pivot - pivot.clamp(*self.ends)).abs() + self.least_width + log_width.exp()
        power = _MOST_POWER * (power + self.change[2]).sigmoid()
        warp = PowerWarp(pivot + reach * self.change[0], width, power, *self.ends)
        low, high = warp.curve(self.anchors.view(2, *[1] * pivot.ndim))[0]
        return Chain(warp, Standardise((low + high) / 2, (high - low) / 2))

    def forward(self) -> Map:
        return self.at(self.get_buffer("start"))
