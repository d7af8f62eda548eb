"""Strictly rising maps. One that ends in a standard normal score `z` is a distribution, with CDF `Phi(z)`.

Parameters are scalars or have one entry a row. Arguments are `[..., rows]`.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.special import ndtri

# In powers of e. More would overflow.
_MOST_GROWTH = 600.0


class Map(Protocol):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image of `x`, and the log of the slope there."""

    def inverse(self, z: Tensor) -> Tensor: ...


class Chain:
    def __init__(self, *maps: Map) -> None:
        self.maps: list[Map] = [
            each for step in maps for each in (step.maps if isinstance(step, Chain) else [step])
        ]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, total = self.maps[0].forward(x)
        for step in self.maps[1:]:
            x, log_slope = step.forward(x)
            total = total + log_slope
        return x, total

    def inverse(self, z: Tensor) -> Tensor:
        for step in reversed(self.maps):
            z = step.inverse(z)
        return z


@dataclass(frozen=True)
class Standardise:
    """`(x - location) / scale`. Alone, it is a Gaussian."""

    location: Tensor
    scale: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = (x - self.location) / self.scale
        return z, -self.scale.log().expand_as(z)

    def inverse(self, z: Tensor) -> Tensor:
        return self.location + self.scale * z


def chance_above(border: float, chance: Tensor) -> Map:
    """A Gaussian that has this chance above `border`."""
    return Standardise(border + ndtri(chance.clamp(1e-9, 1 - 1e-9)), torch.ones_like(chance))


@dataclass(frozen=True)
class Wall:
    """A hyperbola: the identity far on one side of `at`, and `exp(|steepness|)` times as steep on the other.

    That is above `at` for a positive steepness, and below for a negative one. It squeezes the mass that
    would lie beyond an end of the target's scale.
    """

    at: float
    width: float
    steepness: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        angle, turn = torch.asinh((x - self.at) / self.width), self.steepness / 2
        value = self.at + self.width * turn.abs().exp() * (angle + turn).sinh()
        return value, turn.abs() + ((angle + turn).cosh() / angle.cosh()).log()

    def inverse(self, z: Tensor) -> Tensor:
        turn = self.steepness / 2
        return (
            self.at
            + self.width * (torch.asinh((z - self.at) / (self.width * turn.abs().exp())) - turn).sinh()
        )


@dataclass(frozen=True)
class PowerWarp:
    """`sinh(power * asinh((x - pivot) / width))`: straight at power 1, and a logarithm as it nears 0.

    Outside `low` to `high` it goes on as a straight line, or far quantiles would grow exponentially.
    """

    pivot: Tensor
    width: Tensor
    power: Tensor
    low: Tensor
    high: Tensor

    def curve(self, x: Tensor) -> tuple[Tensor, Tensor]:
        angle = torch.asinh((x - self.pivot) / self.width)
        bent = self.power * angle
        return bent.sinh(), bent.cosh() / angle.cosh() * (self.power / self.width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inside = x.clamp(self.low, self.high)
        value, slope = self.curve(inside)
        return value + slope * (x - inside), slope.log()

    def inverse(self, z: Tensor) -> Tensor:
        (bottom, low_slope), (top, high_slope) = self.curve(self.low), self.curve(self.high)
        inside = z.clamp(bottom, top)
        x = self.pivot + self.width * torch.sinh(inside.asinh() / self.power)
        return x + (z - inside) / torch.where(z < bottom, low_slope, high_slope)


@dataclass(frozen=True)
class LogBeyond:
    """The identity from `low` to `high`, which lie either side of 0, and a logarithm beyond them."""

    low: float
    high: float

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inside = x.clamp(self.low, self.high)
        growth = torch.where(x == inside, 1.0, x / inside).log()
        return inside * (1 + growth), -growth

    def inverse(self, z: Tensor) -> Tensor:
        inside = z.clamp(self.low, self.high)
        return inside * torch.where(z == inside, 0.0, z / inside - 1).clamp(max=_MOST_GROWTH).exp()


@dataclass(frozen=True)
class PiecewiseLinear:
    """Through the knots `x` to `z`, both `[rows, knots]` and strictly rising. The end pieces go on."""

    x: Tensor
    z: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, slope = _interpolate(x, self.x, self.z)
        return value, slope.log()

    def inverse(self, z: Tensor) -> Tensor:
        return _interpolate(z, self.z, self.x)[0]


def _interpolate(points: Tensor, knots: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    points = points + torch.zeros_like(knots[:, 0])
    shape = points.shape
    by_row = points.reshape(math.prod(shape[:-1]), shape[-1]).T.contiguous()
    piece = (torch.searchsorted(knots.contiguous(), by_row) - 1).clamp(0, knots.shape[1] - 2)
    left, start = knots.gather(1, piece), images.gather(1, piece)
    slope = (images.gather(1, piece + 1) - start) / (knots.gather(1, piece + 1) - left)
    return (start + slope * (by_row - left)).T.reshape(shape), slope.T.reshape(shape)
