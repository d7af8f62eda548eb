"""The paper's interpretable groups: the quadrants of median splits, over all pairs of features."""

from typing import Any

import torch
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import MergingMetric
from lightning_ccf.forecaster.metrics.uniformity import evenest, histogram_error, pit_bin

_BINS = 50


class WorstQuadrant(MergingMetric):
    """The worst quadrant that holds a quarter to three quarters of the rows.

    A feature paired with itself gives its two halves. The state is `[2, bins, features, features]`: how
    many rows of each bin of the least and the most PITs lie above both medians.
    """

    both: Tensor
    counts: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.add_counts("both", 2, _BINS, features, features)
        self.add_counts("counts", 2, _BINS)

    def update(self, pit: Tensor, above: Tensor, weight: Tensor | None = None) -> None:
        """`above` is `[rows, features]`, true where a row lies above the feature's median."""
        weight = torch.ones(len(above), dtype=torch.float64) if weight is None else weight
        # One PIT for each row is both its least and its most.
        ends = [(slice(None), pit)] if pit.ndim == 1 else [(slice(0, 1), pit[0]), (slice(1, 2), pit[1])]
        for end, own in ends:
            bins = pit_bin(own, _BINS)
            sizes, order = torch.bincount(bins, minlength=_BINS).tolist(), bins.argsort()
            self.counts[end] += torch.bincount(bins, weight, _BINS)
            pieces = (values[order].float().split(sizes) for values in (above, weight[:, None]))
            for index, (rows, weights) in enumerate(zip(*pieces, strict=True)):
                self.both[end, index] += rows.T @ (weights * rows)

    def compute(self) -> dict[str, Any]:
        """`conditions` as (feature, above) pairs, the group's PIT `histogram`, and how many were `tried`.

        It is empty if no quadrant has the size.
        """
        first, second = torch.triu_indices(*self.both.shape[2:], device=self.both.device)
        single = self.both.diagonal(dim1=2, dim2=3).mT
        both, one, other = self.both[:, :, first, second].mT, single[:, first], single[:, second]
        sides = [self.counts[:, None] - one - other + both, other - both, one - both, both]
        # Indexed by: first above and second above, pair, bin.
        quadrants = torch.stack([evenest(side) for side in sides])
        shares = quadrants.sum(-1) / self.counts[0].sum()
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
