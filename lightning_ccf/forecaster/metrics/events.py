"""Measures of a forecast chance of yes, and of the decisions that follow from it."""

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.metrics.base import MergingMetric, count_into
from lightning_ccf.forecaster.metrics.uniformity import pit_bin

_BINS, _FARTHEST = 4096, 6.5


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


class DecisionRates(MergingMetric):
    """In each of `groups` groups: how many rows are approved, and how often a decision turns out wrong."""

    counts: Tensor

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.add_counts("counts", groups, 2, 2)

    def update(self, approved: Tensor, bad: Tensor, group: Tensor, weight: Tensor | None = None) -> None:
        count_into(self.counts, 4 * group + 2 * approved.long() + bad.long(), weight)

    def compute(self) -> list[dict[str, float | None]]:
        """A rate is None where no row could have it."""
        found = []
        for (good_refused, bad_refused), (good_approved, bad_approved) in self.counts.tolist():
            approved = good_approved + bad_approved
            shares = {
                "approved": (approved, approved + good_refused + bad_refused),
                "bad_among_approved": (bad_approved, approved),
                "good_refused": (good_refused, good_refused + good_approved),
                "bad_approved": (bad_approved, bad_approved + bad_refused),
            }
            found.append({name: part / whole if whole else None for name, (part, whole) in shares.items()})
        return found
