"""A distribution's expected value, as a sum over a few hundred points. So it is finite under any tail."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.maps import Chain, Map
from lightning_ccf.forecaster.distributions.mixture import Mixture
from lightning_ccf.forecaster.distributions.support import Grid, Support
from lightning_ccf.forecaster.table.profile import Numeric

_SCORES = torch.linspace(-6, 6, 21, dtype=torch.float64)
_MASSES = torch.softmax(-0.5 * _SCORES.square(), 0)
_ODDS = ndtr(_SCORES).log() - ndtr(-_SCORES).log()
# So many values of a discrete target are summed exactly. Beyond them, its rounding hardly matters.
_MOST_CELLS = 32
_LEAST_TAIL = 1e-12


def mean_of(distribution: Map, support: Support, targets: Numeric, zeros: Tensor) -> Tensor:
    """The mean of the values within the support's `reach`. `zeros` has a 0 for each row."""
    low, high = support.reach
    if not isinstance(support, Grid):
        values, chances = _points(distribution, zeros)
        return (values.clamp(low, high) * chances).sum(0)
    first, step = max(low, targets.quantiles[0]), support.step
    cells = round(min(_MOST_CELLS, 2 * (targets.quantiles[-1] - first) / step + 2, (high - first) / step))
    edges = first + step * (torch.arange(cells, dtype=torch.float64)[:, None] + 0.5)
    mean, last = first + step * ndtr(-distribution.forward(edges + zeros)[0]).sum(0), first + cells * step
    if low < first or last < high:
        values, chances = _points(distribution, zeros)
        mean = mean + ((values.clamp(low, high) - values.clamp(first, last)) * chances).sum(0)
    return mean


def _points(distribution: Map, zeros: Tensor) -> tuple[Tensor, Tensor]:
    """Values and their chances, `[points, rows]`. A mixture's come from its components, with no search."""
    maps = Chain(distribution).maps
    for place, mixture in enumerate(maps):
        if isinstance(mixture, Mixture):
            values, chances = mixture.points(_ODDS, _MASSES)
            if corrections := maps[place + 1 :]:
                values, chances = _corrected(values, chances, Chain(*corrections))
            return Chain(*maps[:place]).inverse(values), chances
    return distribution.inverse(_SCORES[:, None] + zeros), _MASSES[:, None]


def _corrected(values: Tensor, chances: Tensor, correction: Map) -> tuple[Tensor, Tensor]:
    """A correction of the score `z` leaves the values where they are, and moves chance among them."""
    values, order = values.T.contiguous().sort(1)
    below = chances.T.gather(1, order).cumsum(1)[:, :-1].T.clamp(_LEAST_TAIL, 1 - _LEAST_TAIL)
    below = ndtr(correction.forward(ndtri(below))[0])
    return values.T, pad(below, (0, 0, 0, 1), value=1.0) - pad(below, (0, 0, 1, 0))
