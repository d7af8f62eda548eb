"""Calibration on all rows, on named groups, and on the worst group that someone who sees the labels picks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.forecaster.metrics.base import MergingMetric, count_into
from lightning_ccf.forecaster.metrics.uniformity import (
    BINS,
    evenest,
    histogram_error,
    pit_bin,
    pit_histograms,
)

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_RANKS = 1024
_FINEST, _FARTHEST = 1e-4, 8.0


class AverageError(MergingMetric):
    """The calibration error of all rows. `pit` is as `pit_histograms` takes it."""

    higher_is_better = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_counts("counts", 2, BINS)

    def update(self, pit: Tensor, weight: Tensor | None = None) -> None:
        self.counts += pit_histograms(pit, weight)

    def compute(self) -> Tensor:
        return histogram_error(evenest(self.counts))


class GroupErrors(MergingMetric):
    """The calibration error of each group, `[groups]`. A group without rows gets NaN."""

    higher_is_better = False
    counts: Tensor

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.add_counts("counts", 2, groups, BINS)

    def update(self, pit: Tensor, group: Tensor, weight: Tensor | None = None) -> None:
        for counts, bins in zip(self.counts, pit_bin(pit).expand(2, -1), strict=True):
            count_into(counts, group * BINS + bins, weight)

    def compute(self) -> Tensor:
        return histogram_error(evenest(self.counts)).masked_fill(self.counts[0].sum(1) == 0, torch.nan)


class WorstGroupCurve(MergingMetric):
    """For each share: the error of the rows with the lowest, or the highest, mean PIT, whichever is worse.

    Rows are binned by mean PIT, not sorted; of the bin in which a group ends, it takes a part.
    """

    higher_is_better = False
    counts: Tensor

    def __init__(self, shares: Sequence[float] = SHARES) -> None:
        super().__init__()
        self.shares = tuple(shares)
        self.add_counts("counts", _RANKS, BINS)

    def update(self, pit: Tensor, mean_pit: Tensor, weight: Tensor | None = None) -> None:
        """`mean_pit` is over many draws of `r`, and `pit` is at a fresh one."""
        # The more a forecaster randomizes, the closer all means lie to 1/2, so bins are finest there.
        spread = torch.asinh(ndtri(mean_pit.double()).clamp(-_FARTHEST, _FARTHEST) / _FINEST)
        rank = pit_bin(0.5 + spread / (2 * math.asinh(_FARTHEST / _FINEST)), _RANKS)
        count_into(self.counts, rank * BINS + pit_bin(pit), weight)

    def compute(self) -> Tensor:
        return torch.maximum(self._first_rows(self.counts), self._first_rows(self.counts.flip(0)))

    def _first_rows(self, counts: Tensor) -> Tensor:
        sizes = counts.sum(1)
        wanted = counts.new_tensor(self.shares)[:, None] * sizes.sum()
        taken = ((wanted - (sizes.cumsum(0) - sizes)) / sizes.clamp(min=1e-300)).clamp(0, 1)
        return histogram_error(taken @ counts)
