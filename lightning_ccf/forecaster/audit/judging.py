"""From what was counted in one group to its entry in the findings: is it off by more than chance?"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from lightning_ccf.forecaster.audit.claims import Claims
from lightning_ccf.forecaster.metrics.checks import Check
from lightning_ccf.forecaster.metrics.totals import Totals
from lightning_ccf.forecaster.metrics.uniformity import (
    chance_error,
    chance_of_error,
    histogram_error,
    histogram_mean,
)

# All rows, named groups, quadrants and the adversary each get an equal part of the rate of false alarms.
_FAMILIES = 4


class Pits(NamedTuple):
    """A group's PIT histogram, and how many of its rows are worth one independent row.

    Where the group's totals are of a sample, the histogram may be of `times_the_rows` as many rows.
    """

    histogram: Tensor
    rows_per_unit: float
    times_the_rows: float = 1.0


@dataclass(frozen=True)
class Judge:
    """A group's kinds of test share its part of the rate of false alarms, and a kind's tests share its.

    They are of the plain PITs; if `noisy`, of the randomized PITs; and each kind of check in `claims`.
    """

    confidence: float
    noisy: bool
    claims: Claims

    def __call__(
        self, kind: str, served: Pits, plain: Pits, totals: Totals, tried: int = 1
    ) -> dict[str, Any]:
        """The group was the worst of, or is one of, `tried` groups of its kind. The entry lacks its name."""
        kinds = self.claims.kinds
        level = (1 - self.confidence) / _FAMILIES / tried / (1 + self.noisy + len(set(kinds)))
        errors = [float(histogram_error(pits.histogram)) for pits in (served, plain)]
        rows = totals.rows * totals.effective_share
        sizes = [max(rows * pits.times_the_rows / pits.rows_per_unit, 1) for pits in (served, plain)]
        tests = list(zip(errors, sizes, strict=True))[not self.noisy :]
        entry = {
            "kind": kind,
            "error": errors[0],
            "chance_error": chance_error(sizes[0]),
            "mean_pit": float(histogram_mean(served.histogram)),
            "pit_alarm": any(chance_of_error(*test) <= level for test in tests),
            "plain_error": errors[1],
            "plain_chance_error": chance_error(sizes[1]),
            "plain_mean_pit": float(histogram_mean(plain.histogram)),
            "coverage": totals.means["coverage"],
            "mean_target": totals.means["target"],
            "mean_forecast": totals.means["forecast"],
        }
        for name in dict.fromkeys(kinds):
            checks = [check for check, its in zip(totals.checks, kinds, strict=True) if its == name]
            failed = [check for check in checks if self._chance(check, plain) <= level / len(checks)]
            if self.claims.states == "means" and len(failed) < len(checks):
                failed = []
            whole = math.inf if name == "amount" else totals.weight
            # Without an alarm the last check is shown, which for amounts is the one in the target's units.
            worst = max(failed or checks[-1:], key=lambda check: check.error(whole))
            entry |= {f"{name}_alarm": bool(failed), f"{name}_error": worst.error(whole)}
            entry |= self._figures(name, checks, worst, totals.weight)
        return entry | {"alarm": any(entry[f"{name}_alarm"] for name in ("pit", *kinds))}

    def _chance(self, check: Check, plain: Pits) -> float:
        return check.chance(
            plain.rows_per_unit * (self.claims.shortfall if check.observed < check.expected else 1)
        )

    def _figures(self, name: str, checks: list[Check], worst: Check, weight: float) -> dict[str, Any]:
        if name == "rate":
            return {"observed_rate": worst.observed / weight, "expected_rate": worst.expected / weight}
        if name == "amount":
            return {"amount_ratio": worst.observed / worst.expected if worst.expected else 1.0}
        if name == "coverage":
            return {"coverage": 1 - worst.observed / weight}
        shares = [check.observed / weight for check in checks]
        return {"shares_above": shares, "worst_quantile": checks.index(worst)}
