"""Isotonic recalibration, as a strictly rising map of the score `z` that follows any distribution."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.forecaster.distributions.maps import PiecewiseLinear

LEAST_ROWS = 50
# Every map has its knots at these recalibrated scores, so one table holds the maps of all groups.
SCORES = np.linspace(-4, 4, 33)
_ROWS_IN_A_TAIL = 5
_LEAST_RUN = 0.02


def fit_knots(z: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where held-out scores `z` put each of the knots.

    The isotonic regression of rank on PIT is the empirical CDF. Its steps have no density, so it is read at
    a few knots, fewer for fewer rows, and joined by lines. Beyond the rows it goes on at its mean slope.
    """
    scores = SCORES[:: 4 if len(z) < 500 else 2 if len(z) < 10_000 else 1]
    levels = ndtr(torch.from_numpy(scores)).numpy()
    supported = np.minimum(levels, 1 - levels) * len(z) >= _ROWS_IN_A_TAIL
    scores, knots = scores[supported], np.quantile(z, levels[supported])
    inside = SCORES.clip(scores[0], scores[-1])
    mean_run = (knots[-1] - knots[0]) / (scores[-1] - scores[0])
    knots = np.interp(inside, scores, knots) + mean_run * (SCORES - inside)
    # Tied scores would make a jump in the CDF, so each piece keeps some length.
    least = _LEAST_RUN * max(mean_run, 1e-3) * SCORES
    return np.maximum.accumulate(knots - least) + least


def fit_groups(z: NDArray[np.float64], group: NDArray[np.int64], groups: int) -> Tensor:
    """`[groups, knots]`. A group with too few rows takes the map of all rows."""
    table = np.tile(fit_knots(z), (groups, 1))
    sizes = np.bincount(group, minlength=groups)
    for code in np.flatnonzero(sizes >= LEAST_ROWS):
        table[code] = fit_knots(z[group == code])
    return torch.from_numpy(table)


def recalibration_map(table: Tensor, group: Tensor) -> PiecewiseLinear:
    return PiecewiseLinear(table[group], torch.from_numpy(SCORES).expand(group.shape[0], -1))
