"""How far targets lie from their forecasts, and which way a correction should move.

A correction turns the score `z` into `(z - shift) / exp(log_scale)`, and is `[rows, 2]` in that order.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lightning_ccf.forecaster.distributions.likelihood import LOG_ROOT_TWO_PI, log_normal_mass

# Beyond this score the loss grows as a logarithm, so that a wild target cannot drag its group along.
_ORDINARY = 4.0
_THIN = 0.05


class Pull(NamedTuple):
    """Each row's `loss`. The others are `[rows, 2]`, per unit of the corrected score.

    `score` is minus the gradient, `information` the curvature, and `variance` that of the score if the
    forecast is right.
    """

    loss: Tensor
    score: Tensor
    information: Tensor
    variance: Tensor


class Pulling(Protocol):
    """Rows that a correction can be fitted to."""

    @property
    def weight(self) -> Tensor: ...

    def __getitem__(self, rows: Tensor) -> "Pulling": ...

    def pull(self, correction: Tensor) -> Pull: ...


@dataclass(frozen=True)
class Residuals:
    """The scores of `CDF(y-)` and `CDF(y)`, and the weight of each row. All are `[rows]`."""

    low: Tensor
    high: Tensor
    weight: Tensor

    def __getitem__(self, rows: Tensor) -> "Residuals":
        return Residuals(self.low[rows], self.high[rows], self.weight[rows])

    def corrected(self, correction: Tensor) -> tuple[Tensor, Tensor]:
        shift, scale = correction[:, 0], correction[:, 1].exp()
        return (self.low - shift) / scale, (self.high - shift) / scale

    def pull(self, correction: Tensor) -> Pull:
        """The loss is the NLL after the correction, up to a constant. Shifts are in corrected scores."""
        low, high = self.corrected(correction)
        u = (low + high) / 2
        square, excess = u.square().clamp(max=_ORDINARY**2), (u.abs() / _ORDINARY).clamp(min=1)
        loss = square / 2 + _ORDINARY**2 * excess.log() + correction[:, 1]
        score = torch.column_stack([u / excess.square(), square - 1])
        information = u.new_tensor([1.0, 2.0]).repeat(len(u), 1)
        variance = information.clone()
        wide = (self.high - self.low > _THIN).nonzero()[:, 0]
        if len(wide):
            # Of a value with a chance of its own, only the stretch of scores is known.
            a, b = low[wide].clamp(-40, _ORDINARY + 1), high[wide].clamp(-_ORDINARY - 1, 40)
            log_mass = log_normal_mass(a, b)
            at_a, at_b = ((-end.square() / 2 - LOG_ROOT_TWO_PI - log_mass).exp() for end in (a, b))
            mean, spread = at_a - at_b, a * at_a - b * at_b
            loss[wide], score[wide] = -log_mass, torch.column_stack([mean, spread])
            # What is learned from whether the target falls in this cell or not. For two outcomes that is all.
            expected = score[wide].square() * (log_mass.exp() / -log_mass.expm1().clamp(max=-1e-12))[:, None]
            curvature = torch.column_stack([mean.square() - spread, spread.square().maximum(expected[:, 1])])
            information[wide] = curvature.clamp(min=1e-4)
            one_sided = (a <= -40) | (b >= 40)
            variance[wide] = torch.where(one_sided[:, None], expected, information[wide].maximum(expected))
        return Pull(loss, score, information, variance)


@dataclass(frozen=True)
class MeanResiduals:
    """Targets and their means. A shift adds so many of `unit` to a mean, or without one is a factor's log.

    The loss is Poisson's for factors and squared otherwise, since only those are least where sums agree.
    `dispersion` is the targets' variance over their mean, or over the square of `unit`.
    """

    y: Tensor
    mean: Tensor
    weight: Tensor
    unit: float | None
    dispersion: float

    def __getitem__(self, rows: Tensor) -> "MeanResiduals":
        return MeanResiduals(self.y[rows], self.mean[rows], self.weight[rows], self.unit, self.dispersion)

    def pull(self, correction: Tensor) -> Pull:
        mean = shifted(self.mean, correction[:, 0], self.unit)
        if self.unit is None:
            loss, score, information = mean - self.y * correction[:, 0], self.y - mean, mean
        else:
            score = (self.y - mean) / self.unit
            loss, information = score.square() / 2, torch.ones_like(mean)
        # A mean has no scale to correct.
        score = torch.column_stack([score / self.dispersion, torch.zeros_like(mean)])
        information = torch.column_stack([information / self.dispersion + 1e-12, torch.ones_like(mean)])
        return Pull(loss / self.dispersion, score, information, information)


def shifted(mean: Tensor, shift: Tensor, unit: float | None) -> Tensor:
    return mean * shift.exp() if unit is None else mean + unit * shift
