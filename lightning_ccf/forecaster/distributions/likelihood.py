"""The PIT and the likelihood of targets under a distribution. Both work in `z`, so tails stay exact."""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.distributions.support import Cell, Support

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Stands for an infinite score, and keeps arithmetic finite.
FAR = 1e6


def _scores(distribution: Map, cell: Cell) -> tuple[Tensor, Tensor, Tensor]:
    (low, high), (log_slope, _) = distribution.forward(torch.stack([cell.low, cell.high]))
    return low.masked_fill(cell.open_below, -FAR), high.masked_fill(cell.open_above, FAR), log_slope


def cell_scores(distribution: Map, y: Tensor, support: Support) -> tuple[Tensor, Tensor]:
    """The scores of `CDF(y-)` and `CDF(y)`."""
    if not support.has_masses:
        z = distribution.forward(y)[0]
        return z, z
    return _scores(distribution, support.cell(y))[:2]


def log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """`log(Phi(high) - Phi(low))`, taken in the lower tail, where nothing cancels."""
    mirrored = low + high > 0
    near, far = log_ndtr(torch.where(mirrored, -low, high)), log_ndtr(torch.where(mirrored, -high, low))
    return near + torch.log(-torch.expm1((far - near).clamp(max=-1e-30)))


def pit_and_nll(distribution: Map, y: Tensor, support: Support, tie: Tensor) -> tuple[Tensor, Tensor]:
    """Where `y` has a mass, NLL is of that, and the draw `tie` places the PIT from `CDF(y-)` to `CDF(y)`."""
    if not support.has_masses:
        z, log_slope = distribution.forward(y)
        return ndtr(z), 0.5 * z.square() + LOG_ROOT_TWO_PI - log_slope
    cell = support.cell(y)
    low, high, log_slope = _scores(distribution, cell)
    of_density = 0.5 * low.square() + LOG_ROOT_TWO_PI - log_slope
    nll = torch.where(cell.has_mass, support.log_step - log_normal_mass(low, high), of_density)
    return torch.lerp(ndtr(low), ndtr(high), tie), nll


def pit_score(distribution: Map, y: Tensor, support: Support, tie: Tensor) -> Tensor:
    """`ndtri` of the PIT, finite even where the PIT rounds to 0 or 1."""
    low, high = cell_scores(distribution, y, support)
    return score_between(low, high, tie) if support.has_masses else low


def middle_score(distribution: Map, y: Tensor, support: Support) -> Tensor:
    """The score of the middle of `y`'s cell. For an atom or a bound, that of half its mass."""
    if support.has_points:
        return pit_score(distribution, y, support, torch.full_like(y, 0.5))
    return distribution.forward(y)[0]


def score_between(low: Tensor, high: Tensor, tie: Tensor) -> Tensor:
    return ndtri(torch.lerp(ndtr(low), ndtr(high), tie)).clamp(-40, 40).clamp(low, high)


def score_at(distribution: Map, y: Tensor, support: Support, inclusive: bool = True) -> Tensor:
    """The score of `P(Y <= y)`, or without `inclusive` of `P(Y < y)`."""
    first, last = support.reach
    z = distribution.forward(support.edge(y.nan_to_num(torch.nan, 0.0, 0.0), inclusive))[0]
    none, all_ = (y < first, y >= last) if inclusive else (y <= first, y > last)
    return z.masked_fill(none | y.isneginf(), -FAR).masked_fill(all_ | y.isposinf(), FAR)
