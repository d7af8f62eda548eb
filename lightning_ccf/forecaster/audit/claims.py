"""What forecasts state, and so what an audit may test. A few quantiles say nothing between them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.distributions.forecast import LEVELS
from lightning_ccf.forecaster.metrics.checks import AMOUNT_CHECKS, amount_checks, count_check, weighted
from lightning_ccf.forecaster.model import ForecastModel

_MOST_COUNTED = 9


@dataclass(frozen=True)
class Claims:
    """`counted` holds the levels of the quantiles at which targets are counted.

    With `event_above`, the chance of a target above that value is stated too.
    """

    counted: tuple[float, ...]
    event_above: float | None
    amounts: bool

    @classmethod
    def of(cls, model: ForecastModel) -> "Claims":
        target = model.profile.target
        if not model.levels:
            return cls(() if target.yes_or_no else LEVELS, target.event_above, not target.yes_or_no)
        return cls(_spread_out(model.levels), 0.0 if model.chance_column else None, False)

    @property
    def kinds(self) -> list[str]:
        """Of each check, in their order."""
        rate = ["rate"] * (self.event_above is not None)
        return rate + ["amount"] * AMOUNT_CHECKS * self.amounts + ["quantile"] * len(self.counted)

    def checks(self, scores: dict[str, Tensor]) -> Tensor:
        """`[rows, checks, 5]`, from `row_scores`."""
        found = []
        if self.event_above is not None:
            found.append(count_check(scores["event"], scores["event"], scores["chance"]))
        if self.amounts:
            found += amount_checks(scores["pit"], scores["quantiles"])
        for level, above, reached in zip(self.counted, scores["above"], scores["reached"], strict=True):
            found.append(count_check(above, reached, torch.full_like(scores["pit"], 1 - level)))
        return weighted(torch.stack(found, 1), scores["weight"])


def _spread_out(levels: tuple[float, ...]) -> tuple[float, ...]:
    """Of many levels, a few that are evenly spaced in the normal score. The PIT covers the others."""
    if len(levels) <= _MOST_COUNTED:
        return levels
    scores = ndtri(torch.tensor(levels))
    wanted = torch.linspace(float(scores[0]), float(scores[-1]), _MOST_COUNTED)
    return tuple(levels[place] for place in (scores - wanted[:, None]).abs().argmin(1).unique())
