"""The PIT and the likelihood of targets under a distribution. Both work in `z`, so tails stay exact."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from lightning_ccf.forecaster.distributions.maps import Map

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Grid:
    """The values `origin + k * step` of a discrete target. Each takes the mass of the cell around it."""

    origin: float
    step: float

    def nearest(self, y: Tensor) -> Tensor:
        return self._value(((y - self.origin) / self.step - 0.5).ceil())

    def at_most(self, y: Tensor) -> Tensor:
        return self._value(((y - self.origin) / self.step + 1e-6).floor())

    def _value(self, cell: Tensor) -> Tensor:
        # Without rounding, three steps of 0.1 would print as 0.30000000000000004.
        return (self.origin + cell * self.step).round(decimals=10 - math.floor(math.log10(self.step))) + 0.0


def cell_scores(distribution: Map, y: Tensor, step: float) -> tuple[Tensor, Tensor]:
    """The scores of `CDF(y-)` and `CDF(y)`."""
    low, high = distribution.forward(torch.stack([y - step / 2, y + step / 2]))[0]
    return low, high


def log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """`log(Phi(high) - Phi(low))`, taken in the lower tail, where nothing cancels."""
    mirrored = low + high > 0
    near, far = log_ndtr(torch.where(mirrored, -low, high)), log_ndtr(torch.where(mirrored, -high, low))
    return near + torch.log(-torch.expm1((far - near).clamp(max=-1e-30)))


def pit_and_nll(distribution: Map, y: Tensor, grid: Grid | None, tie: Tensor) -> tuple[Tensor, Tensor]:
    """On a grid, NLL is of a mass, and the uniform `tie` places the PIT between `CDF(y-)` and `CDF(y)`."""
    if grid is None:
        z, log_slope = distribution.forward(y)
        return ndtr(z), 0.5 * z.square() + _LOG_ROOT_TWO_PI - log_slope
    low, high = cell_scores(distribution, y, grid.step)
    return torch.lerp(ndtr(low), ndtr(high), tie), -log_normal_mass(low, high)


def pit_score(distribution: Map, y: Tensor, grid: Grid | None, tie: Tensor) -> Tensor:
    """`ndtri` of the PIT, finite even where the PIT rounds to 0 or 1."""
    if grid is None:
        return distribution.forward(y)[0]
    return score_between(*cell_scores(distribution, y, grid.step), tie)


def score_between(low: Tensor, high: Tensor, tie: Tensor) -> Tensor:
    return ndtri(torch.lerp(ndtr(low), ndtr(high), tie)).clamp(low, high)
