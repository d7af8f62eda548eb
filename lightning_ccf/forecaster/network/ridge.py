"""Finds a network's start: the warp of the target under which a ridge regression is likeliest."""

import torch
from torch import Tensor

from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.network.numbers import NumberInputs
from lightning_ccf.forecaster.network.warp import TargetWarp


class StartsAtRidge(Network):
    """A network that starts as a regression with the weights `ridge`, whose errors spread by `residual`."""

    warp: TargetWarp
    inputs: NumberInputs
    ridge: Tensor
    intercept: Tensor
    residual: Tensor

    def add_ridge(self) -> None:
        self.register_buffer("ridge", torch.zeros(self.inputs.size))
        self.register_buffer("intercept", torch.zeros(()))
        self.register_buffer("residual", torch.ones(()))

    def start_from(self, numbers: Tensor, codes: Tensor, y: Tensor) -> None:
        self.fit_ridge(self.inputs(numbers), y)

    @torch.no_grad()
    def fit_ridge(self, regressors: Tensor, y: Tensor) -> Tensor:
        """The first `regressors` are the inputs. It returns the weights of any others, in residuals."""
        start, weights, intercept, residual = _best_ridge(self.warp, regressors, y)
        fitted = (start, weights[: len(self.ridge)], intercept, residual)
        for buffer, value in zip(
            (self.warp.start, self.ridge, self.intercept, self.residual), fitted, strict=True
        ):
            buffer.copy_(value)
        return weights[len(self.ridge) :] / self.residual


def _best_ridge(warp: TargetWarp, inputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Fit the best of the warp's candidates and 13 penalties, to `inputs` [rows, inputs] and `y` [rows]."""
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
    # A handful of rows cannot show that the noise is small.
    deviations = ((squares * len(y)).clamp(min=0).sqrt() / free).clamp(min=max(1e-3, 0.5 / len(y) ** 2))
    nll = (deviations.log() - log_slopes.mean(0)).nan_to_num(nan=torch.inf)
    penalty, best = divmod(int(nll.argmin()), len(candidates))
    weights = (directions @ (shrink[penalty, :, 0] * along[:, best])).float()
    intercept = warped[:, best].mean() - inputs.mean(0) @ weights.double()
    return candidates[best], weights, intercept, deviations[penalty, best]
