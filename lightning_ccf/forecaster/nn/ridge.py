"""Where a network starts: the warp of the target under which a ridge regression is likeliest."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ccf.forecaster.nn.warp import TargetWarp


class Ridge(NamedTuple):
    warp: Tensor
    weights: Tensor
    intercept: Tensor
    residual: Tensor


def best_ridge(warp: TargetWarp, inputs: Tensor, y: Tensor) -> Ridge:
    """Picks among the warp's candidates and 13 penalties. `inputs` is `[rows, inputs]`, `y` `[rows]`."""
    candidates = warp.candidates()
    warped, log_slopes = warp.at(candidates.T).forward(y[:, None])
    inputs, warped = inputs.double(), warped.double()
    centred, targets = inputs - inputs.mean(0), warped - warped.mean(0)
    variances, directions = torch.linalg.eigh(centred.T @ centred)
    variances = variances.clamp(min=0)[:, None]
    along = directions.T @ (centred.T @ targets)
    penalties = torch.logspace(-1, 5, 13, dtype=torch.float64)[:, None, None]
    shrink = 1 / (variances + penalties)
    squares = targets.square().sum(0) - (along.square() * shrink * (2 - variances * shrink)).sum(1)
    # Generalised cross-validation, [penalties, warps].
    free = (len(y) - 1 - (variances * shrink).sum(1)).clamp(min=1e-3)
    deviations = ((squares * len(y)).clamp(min=0).sqrt() / free).clamp(min=1e-3)
    nll = (deviations.log() - log_slopes.mean(0)).nan_to_num(nan=torch.inf)
    penalty, best = divmod(int(nll.argmin()), len(candidates))
    weights = (directions @ (shrink[penalty, :, 0] * along[:, best])).float()
    intercept = warped[:, best].mean() - inputs.mean(0) @ weights.double()
    return Ridge(candidates[best], weights, intercept, deviations[penalty, best])
