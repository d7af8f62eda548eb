"""What forecasts state, and so what an audit may test. A few quantiles say nothing between them."""

from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.distributions.forecast import LEVELS
from lightning_ccf.forecaster.metrics.checks import (
    AMOUNT_CHECKS,
    amount_checks,
    count_check,
    sum_checks,
    weighted,
)
from lightning_ccf.forecaster.metrics.deviance import deviance_power, usual_variance
from lightning_ccf.forecaster.model import ForecastModel, Stated
from lightning_ccf.forecaster.table.cells import Cells

_MOST_COUNTED = 9
# Where one error makes all the variance, a shortfall counts for this much less.
_UNSEEN_TAIL = 20.0


@dataclass(frozen=True)
class Claims:
    """`counted` holds the levels of the quantiles at which targets are counted.

    With `event_above`, the chance of a target above that value is stated too. For means alone, `dispersion`
    and `step` stand in for a distribution: the variance over its usual form, and the size of a large error.
    """

    counted: tuple[float, ...]
    event_above: float | None
    amounts: bool
    states: Stated = "distribution"
    dispersion: float = 1.0
    step: float = 1.0
    # A sum that falls short may only lack a target larger than any seen. Its variance is so many times more.
    shortfall: float = 1.0

    @classmethod
    def of(cls, model: ForecastModel, sample: pa.Table | None = None) -> "Claims":
        """Only an audit of means alone needs a `sample` of its rows."""
        target = model.profile.target
        if model.states == "means":
            assert sample is not None
            return cls((), None, False, "means", *_dispersion(model, sample))
        if model.states == "interval":
            return cls(model.levels, None, False, "interval")
        if not model.levels:
            return cls(() if target.yes_or_no else LEVELS, target.event_above, not target.yes_or_no)
        return cls(_spread_out(model.levels), 0.0 if model.chance_column else None, False, "quantiles")

    @property
    def has_pits(self) -> bool:
        return self.states in ("distribution", "quantiles")

    @property
    def kinds(self) -> list[str]:
        """Of each check, in their order."""
        if not self.has_pits:
            return ["amount"] * 2 if self.states == "means" else ["coverage"]
        rate = ["rate"] * (self.event_above is not None)
        return rate + ["amount"] * AMOUNT_CHECKS * self.amounts + ["quantile"] * len(self.counted)

    def checks(self, scores: dict[str, Tensor]) -> Tensor:
        """`[rows, checks, 5]`, from `row_scores`."""
        return weighted(torch.stack(self._checks(scores), 1), scores["weight"])

    def _checks(self, scores: dict[str, Tensor]) -> list[Tensor]:
        above, reached = scores["above"], scores["reached"]
        if self.states == "interval":
            # An interval may leave its misses on either side.
            outside = torch.full_like(above[0], self.counted[0] + 1 - self.counted[1])
            return [count_check(above[1] + 1 - reached[0], reached[1].maximum(1 - above[0]), outside)]
        if self.states == "means":
            variance = self.dispersion * scores["variance"]
            return sum_checks(scores["target"], scores["forecast"], variance, self.step)
        found = []
        if self.event_above is not None:
            found.append(count_check(scores["event"], scores["event"], scores["chance"]))
        if self.amounts:
            found += amount_checks(scores["pit"], scores["quantiles"])
        for level, surely, maybe in zip(self.counted, above, reached, strict=True):
            found.append(count_check(surely, maybe, torch.full_like(scores["pit"], 1 - level)))
        return found


def _dispersion(model: ForecastModel, sample: pa.Table) -> tuple[float, float, float]:
    mean, exposure = model.mean(Cells.of(model.profile, sample)), model.profile.columns.exposures(sample)
    squares = (model.targets(sample) - mean).square() + 1e-100
    usual = usual_variance(mean, deviance_power(model.profile), torch.from_numpy(exposure))
    total, step = float(squares.sum()), float((squares.square().sum() / squares.sum()).sqrt())
    return total / float(usual.sum() + 1e-100), step, 1 + _UNSEEN_TAIL * step**2 / total


def _spread_out(levels: tuple[float, ...]) -> tuple[float, ...]:
    """Of many levels, a few that are evenly spaced in the normal score. The PIT covers the others."""
    if len(levels) <= _MOST_COUNTED:
        return levels
    scores = ndtri(torch.tensor(levels))
    wanted = torch.linspace(float(scores[0]), float(scores[-1]), _MOST_COUNTED)
    return tuple(levels[place] for place in (scores - wanted[:, None]).abs().argmin(1).unique())
