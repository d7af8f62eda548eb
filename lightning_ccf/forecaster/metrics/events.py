"""Measures of a forecast chance of yes, and sums by group that set what happened beside what was forecast."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.metrics.base import MergingMetric, count_into
from lightning_ccf.forecaster.metrics.uniformity import pit_bin

_BINS, _FARTHEST = 4096, 6.5
# What `GroupMeans` averages for each group. `event` is 1 for yes, and `chance` its forecast chance.
MEANS = ("coverage", "target", "forecast", "event", "chance")


class EventScores(MergingMetric):
    """`auc`; `brier`, the mean of `(chance - event)^2`; and the observed and expected rates of yes.

    AUC comes from 4,096 bins of the chance's normal score, and counts pairs within a bin as ties.
    """

    counts: Tensor
    totals: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_counts("counts", 2, _BINS)
        self.add_counts("totals", 2)

    def update(self, chance: Tensor, event: Tensor, weight: Tensor | None = None) -> None:
        """All are `[rows]`, and `event` is 0 or 1."""
        weight = torch.ones_like(chance) if weight is None else weight
        place = pit_bin(0.5 + ndtri(chance).clamp(-_FARTHEST, _FARTHEST) / (2 * _FARTHEST), _BINS)
        count_into(self.counts, event.long() * _BINS + place, weight)
        self.totals += torch.stack([(chance - event).square(), chance]).double() @ weight.double()

    def compute(self) -> dict[str, float]:
        """Empty before any row. With only one outcome, `auc` is 0.5."""
        (no, yes), total = self.counts, float(self.counts.sum())
        if not total:
            return {}
        pairs = float(no.sum() * yes.sum())
        return {
            "auc": float(yes @ (no.cumsum(0) - no / 2)) / pairs if pairs else 0.5,
            "brier": float(self.totals[0]) / total,
            "observed_rate": float(yes.sum()) / total,
            "expected_rate": float(self.totals[1]) / total,
        }


def row_sums(scores: Mapping[str, Tensor]) -> Tensor:
    """`[rows, 9]`: what each row adds to its group. `scores` holds `weight` and each of `MEANS`."""
    weight, chance = scores["weight"], scores["chance"]
    spread = weight.square() * chance * (1 - chance)
    return torch.column_stack(
        [weight > 0, weight, weight.square(), spread, *(weight * scores[n] for n in MEANS)]
    )


class GroupMeans(MergingMetric):
    """The sums of `row_sums` in each group, `[groups, 9]`. `Totals` reads one."""

    sums: Tensor

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.add_counts("sums", groups, 4 + len(MEANS))

    def update(self, sums: Tensor, group: Tensor) -> None:
        self.sums.index_add_(0, group, sums)

    def compute(self) -> Tensor:
        return self.sums


class Totals:
    """One group's sums."""

    def __init__(self, sums: Tensor) -> None:
        rows, self.weight, squares, self._variance, *totals = sums.tolist()
        self.rows = int(rows)
        self.means = {name: total / (self.weight or 1) for name, total in zip(MEANS, totals, strict=True)}
        # Kish's effective size: unequal weights leave fewer rows' worth of evidence.
        self.effective_share = self.weight**2 / squares / rows if rows else 1.0

    @property
    def rate_error(self) -> float:
        """`|observed - expected| / (2 * the larger)`, for the rarer outcome. A doubled rate gives 0.25."""
        observed, expected = self.means["event"], self.means["chance"]
        larger = min(max(observed, expected), 1 - min(observed, expected))
        return abs(observed - expected) / (2 * larger) if larger else 0.0

    def chance_of_rate(self, rows_per_unit: float) -> float:
        """How often true chances give a count this far off, either way.

        It is a Poisson tail of the same variance, which errs on the high side and holds for rare events too.
        """
        from scipy.special import gammainc

        unit = rows_per_unit * self.weight / (self.rows * self.effective_share)
        variance = rows_per_unit * self._variance / unit**2 + 1e-12
        gap = abs(self.means["event"] - self.means["chance"]) * self.weight / unit
        return (
            min(1.0, 2 * float(gammainc(variance + gap, variance)))
            if gap > 0.5 and math.isfinite(gap)
            else 1.0
        )
