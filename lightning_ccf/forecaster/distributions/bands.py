"""Where targets lie among a few quantiles of their forecasts."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.distributions.support import Grid, Support

# A quantile that passed through float32 still ties with the target that it equalled.
_ROUNDING = 2e-7


def quantiles_at(distribution: Map, levels: Sequence[float], rows: int, support: Support) -> Tensor:
    """`[levels, rows]`."""
    scores = ndtri(torch.tensor(levels, dtype=torch.float64))[:, None].expand(-1, rows)
    return support.nearest(distribution.inverse(scores))


def passed(distribution: Map, levels: Sequence[float], y: Tensor, support: Support) -> Tensor:
    """`[2, levels, rows]`: whether `y` is above each quantile, and whether it is above or tied with it."""
    if not levels:
        return y.new_zeros(2, 0, len(y))
    gap = y - quantiles_at(distribution, levels, len(y), support)
    slack = (support.step / 2 if isinstance(support, Grid) else support.half) + _ROUNDING * y.abs()
    return torch.stack([gap > slack, gap >= -slack]).double()


def band_ends(levels: Sequence[float], passed: Tensor) -> tuple[Tensor, Tensor]:
    """The levels at which each row's band starts and ends, as `[2, rows]`: with ties counted down, and up."""
    edges, band = passed.new_tensor([0, *levels, 1]), passed.sum(1).long()
    return edges[band], edges[band + 1]
