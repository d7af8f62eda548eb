"""From what was counted in one group to its entry in the findings: is it off by more than chance?"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from lightning_ccf.forecaster.metrics.events import Totals
from lightning_ccf.forecaster.metrics.uniformity import (
    chance_error,
    chance_of_error,
    histogram_error,
    histogram_mean,
)

# All rows, named groups, quadrants and the adversary each get an equal part of the rate of false alarms.
_FAMILIES = 4


class Pits(NamedTuple):
    """A group's PIT histogram, and how many of its rows are worth one independent row."""

    histogram: Tensor
    rows_per_unit: float


@dataclass(frozen=True)
class Judge:
    """A group gets up to three tests, which share its part of the rate of false alarms.

    They are of the plain PITs; if `noisy`, of the randomized PITs; and with `events`, of the count of yes.
    """

    confidence: float
    noisy: bool
    events: bool

    def __call__(
        self,
        kind: str,
        name: str,
        served: Pits,
        plain: Pits,
        totals: Totals,
        share: float,
        rows: int,
        tried: int = 1,
    ) -> dict[str, Any]:
        """The group was the worst of, or is one of, `tried` groups of its kind."""
        level = (1 - self.confidence) / _FAMILIES / tried / (1 + self.noisy + self.events)
        errors = [float(histogram_error(pits.histogram)) for pits in (served, plain)]
        sizes = [max(rows * totals.effective_share / pits.rows_per_unit, 1) for pits in (served, plain)]
        rate_alarm = self.events and totals.chance_of_rate(plain.rows_per_unit) <= level
        pit_alarm = any(chance_of_error(*test) <= level for test in zip(errors, sizes, strict=True))
        entry = {
            "kind": kind,
            "name": name,
            "rows": rows,
            "share": share,
            "error": errors[0],
            "chance_error": chance_error(sizes[0]),
            "mean_pit": float(histogram_mean(served.histogram)),
            "alarm": pit_alarm or rate_alarm,
            "plain_error": errors[1],
            "plain_chance_error": chance_error(sizes[1]),
            "plain_mean_pit": float(histogram_mean(plain.histogram)),
            "coverage": totals.means["coverage"],
            "mean_target": totals.means["target"],
            "mean_forecast": totals.means["forecast"],
        }
        if self.events:
            entry |= {
                "observed_rate": totals.means["event"],
                "expected_rate": totals.means["chance"],
                "rate_error": totals.rate_error,
                "rate_alarm": rate_alarm,
            }
        return entry
