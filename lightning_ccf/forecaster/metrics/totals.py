"""Sums by group that set what happened beside what was forecast."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import MergingMetric
from lightning_ccf.forecaster.metrics.checks import Check

_MEANS = ("coverage", "target", "forecast")
# The place of a row's weight among its sums.
WEIGHT = 2
_FIRST_CHECK = 4 + len(_MEANS)


def sums_width(checks: int) -> int:
    return _FIRST_CHECK + checks * len(Check._fields)


def row_sums(scores: Mapping[str, Tensor], row_key: Tensor, checks: Tensor) -> Tensor:
    """What each row adds to its group. `row_key` is a uniform draw, and `checks` is `[rows, checks, 5]`."""
    weight = scores["weight"]
    # Whole numbers add up alike in any order.
    mark = (row_key * 2**20).floor()
    means = (weight * scores[name] for name in _MEANS)
    return torch.column_stack([weight > 0, mark, weight, weight.square(), *means, checks.flatten(1)])


class GroupSums(MergingMetric):
    """The sums of `row_sums` in each group, `[groups, width]`. `Totals` reads one."""

    sums: Tensor

    def __init__(self, groups: int, checks: int) -> None:
        super().__init__()
        self.add_counts("sums", groups, sums_width(checks))

    def update(self, sums: Tensor, group: Tensor) -> None:
        self.sums.index_add_(0, group, sums)

    def compute(self) -> Tensor:
        return self.sums


class Totals:
    """One group's sums. Groups with the same rows have the same `identity`."""

    def __init__(self, sums: Tensor) -> None:
        rows, mark, self.weight, squares, *totals = sums[:_FIRST_CHECK].tolist()
        self.rows, self.identity = int(rows), (rows, mark)
        self.means = {name: total / (self.weight or 1) for name, total in zip(_MEANS, totals, strict=True)}
        self.checks = [Check(*each) for each in sums[_FIRST_CHECK:].view(-1, len(Check._fields)).tolist()]
        # Kish's effective size: unequal weights leave fewer rows' worth of evidence.
        self.effective_share = self.weight**2 / squares / rows if rows else 1.0
