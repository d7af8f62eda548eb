"""A bound on every group's error, from how often the PIT strays from `r` on independent held-out rows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import SamplingMetric
from lightning_ccf.forecaster.metrics.dependence import rows_per_unit

_SHARES = (0.05, 0.1, 0.2, 0.5)
_WORST_ERROR = 0.5


def clopper_pearson_bound(violations: float, rows: int, confidence: float) -> float:
    from scipy.special import betaincinv

    return 1.0 if violations == rows else float(betaincinv(violations + 1, rows - violations, confidence))


def hoeffding_bound(violations: int, rows: int, confidence: float) -> float:
    return min(1.0, violations / rows + math.sqrt(-math.log(1 - confidence) / (2 * rows)))


def group_bound(epsilon: float, rate: float, share: float) -> float:
    """Under (epsilon, rate)-mPAIC, the most error that any group of this share can have."""
    return min(_WORST_ERROR, epsilon + rate * (1 - epsilon) / share)


def individuals_beyond(epsilon: float, rate: float, error: float) -> float:
    """Under (epsilon, rate)-mPAIC, the largest share of individuals whose error exceeds `error`."""
    return min(1.0, rate * (1 - epsilon) / (error - epsilon))


class Certificate(SamplingMetric):
    """Certifies `Pr[|PIT - r| >= epsilon] <= rate_bound`, from one row of each unit."""

    def __init__(self, epsilon: float = 0.1, confidence: float = 0.95, rate: float = 1.0) -> None:
        super().__init__(3, rate)
        self.epsilon = epsilon
        self.confidence = confidence

    def update(self, pit: Tensor, r: Tensor, row_key: Tensor, unit_key: Tensor) -> None:
        """The keys are uniform draws. Rows that are not independent, such as a user's, share `unit_key`."""
        self.keep(unit_key, torch.column_stack([row_key, unit_key, (pit - r).abs() >= self.epsilon]))

    def compute(self) -> dict[str, Any]:
        sample = self.sample()
        _, firsts = np.unique(sample[:, 1].numpy(), return_index=True)
        rows, violations = len(firsts), int(sample[firsts, 2].sum())
        bound = clopper_pearson_bound(violations, rows, self.confidence)
        errors = [error for error in (2 * self.epsilon, 3 * self.epsilon) if error < _WORST_ERROR]
        return {
            "epsilon": self.epsilon,
            "confidence": self.confidence,
            "rows": rows,
            "violations": violations,
            "rate_bound": bound,
            "hoeffding_rate_bound": hoeffding_bound(violations, rows, self.confidence) if rows else 1.0,
            "groups": [{"share": s, "error_bound": group_bound(self.epsilon, bound, s)} for s in _SHARES],
            "individuals": [
                {"error": round(error, 10), "share_beyond": individuals_beyond(self.epsilon, bound, error)}
                for error in errors
            ],
            # Above 1, shares of units are not shares of rows.
            "rows_per_unit": rows_per_unit(sample[:, 1]),
        }
