"""The paper's interpretable groups: the quadrants of median splits, over all pairs of features."""

from typing import Any

import torch
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import MergingMetric, count_into
from lightning_ccf.forecaster.metrics.uniformity import histogram_error, pit_bin

_BINS = 50


class WorstQuadrant(MergingMetric):
    """The worst quadrant that holds a quarter to three quarters of the rows.

    A feature paired with itself gives its two halves. The state is `[bins, features, features]`: how
    many rows of each PIT bin lie above both medians.
    """

    both: Tensor
    counts: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.add_counts("both", _BINS, features, features)
        self.add_counts("counts", _BINS)

    def update(self, pit: Tensor, above: Tensor, weight: Tensor | None = None) -> None:
        """`above` is `[rows, features]`, true where a row lies above the feature's median."""
        bins = pit_bin(pit, _BINS)
        weight = torch.ones_like(pit) if weight is None else weight
        sizes, order = torch.bincount(bins, minlength=_BINS).tolist(), bins.argsort()
        count_into(self.counts, bins, weight)
        pieces = zip(above[order].float().split(sizes), weight[order, None].float().split(sizes), strict=True)
        for index, (rows, weights) in enumerate(pieces):
            self.both[index] += rows.T @ (weights * rows)

    def compute(self) -> dict[str, Any]:
        """`conditions` as (feature, above) pairs, the group's PIT `histogram`, and how many were `tried`.

        It is empty if no quadrant has the size.
        """
        first, second = torch.triu_indices(*self.both.shape[1:], device=self.both.device)
        single = self.both.diagonal(dim1=1, dim2=2).T
        both, one, other = self.both[:, first, second].T, single[first], single[second]
        # Indexed by: first above, second above, pair, bin.
        quadrants = torch.stack([self.counts - one - other + both, other - both, one - both, both])
        shares = quadrants.sum(-1) / self.counts.sum()
        allowed = (shares >= 0.25) & (shares <= 0.75)
        if not allowed.any():
            return {}
        errors = torch.stack([histogram_error(quadrant) for quadrant in quadrants])
        side, pair = divmod(int(errors.masked_fill(~allowed, -1).argmax()), len(first))
        conditions = {int(first[pair]): side >= 2, int(second[pair]): side % 2 == 1}
        return {
            "conditions": list(conditions.items()),
            "histogram": quadrants[side, pair],
            "tried": int(allowed.sum()),
        }
