"""How many of a group's rows are worth one independent row, where a user or a draw has several."""

import torch
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import SamplingMetric

# A sample that shows no pair of one unit's rows may still have missed three: the rule of three.
_UNSEEN_PAIRS = 3


def rows_per_unit(units: Tensor, rate: float = 1.0, unseen_pairs: float = 0.0) -> float:
    """`sum(n^2) / sum(n)` over the units' sizes, estimated from the share `rate` of their rows."""
    sizes = torch.unique(units, return_counts=True)[1].double()
    ordered_pairs = float((sizes * (sizes - 1)).sum()) + 2 * unseen_pairs
    return 1 + ordered_pairs / (rate * max(len(units), 1))


class UnitSample(SamplingMetric):
    """Some rows' units, and their group under each of `groupings` ways to group them."""

    def __init__(self, groupings: int, rate: float = 1.0) -> None:
        super().__init__(2 + groupings, min(rate, 1.0))

    def update(self, row_key: Tensor, unit_key: Tensor, *groups: Tensor) -> None:
        self.keep(row_key, torch.column_stack([row_key, unit_key, *groups]))

    def compute(self) -> "Dependence":
        sample = self.sample()
        return Dependence(sample[:, 1], sample[:, 2:], self.rate)


class Dependence:
    def __init__(self, units: Tensor, groups: Tensor, rate: float) -> None:
        self._units, self.groups, self._rate = units, groups, rate
        self.overall = rows_per_unit(units, rate)

    def within(self, members: Tensor) -> float:
        """One heavy user must not silence other groups, nor raise an alarm alone."""
        if self.overall == 1:
            return 1.0
        units = self._units[members]
        at_most = rows_per_unit(units, self._rate, _UNSEEN_PAIRS * (1 - self._rate))
        return max(rows_per_unit(units, self._rate), min(at_most, self.overall))

    def within_group(self, grouping: int, group: int) -> float:
        return self.within(self.groups[:, grouping] == group)
