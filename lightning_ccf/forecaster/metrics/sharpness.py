"""What calibration costs: means of scores that each row has by itself."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.likelihood import Grid
from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.metrics.base import MergingMetric

# Integrals over a distribution are sums over these scores, weighted by the normal density.
_NODES = torch.linspace(-4, 4, 33, dtype=torch.float64)[:, None]
_WEIGHTS = torch.softmax(-0.5 * _NODES.square(), 0)
_INTERVAL = ndtri(torch.tensor([[0.05], [0.95]], dtype=torch.float64))


def spread_scores(distribution: Map, y: Tensor, grid: Grid | None) -> dict[str, Tensor]:
    """For each row: `crps`, the standard `deviation`, and the 90% interval's width and `coverage`."""
    quantiles = distribution.inverse(torch.cat([_INTERVAL, _NODES]).expand(-1, len(y)))
    if grid:
        quantiles = grid.nearest(quantiles)
    (low, high), errors = quantiles[:2], quantiles[2:] - y
    pinball = errors * ((errors > 0).double() - ndtr(_NODES))
    mean = (_WEIGHTS * errors).sum(0)
    slack = 1e-4 * grid.step if grid else 0.0
    return {
        "crps": 2 * (_WEIGHTS * pinball).sum(0),
        "deviation": (_WEIGHTS * (errors - mean).square()).sum(0).sqrt(),
        "interval_width": high - low,
        "coverage": ((low - slack <= y) & (y <= high + slack)).double(),
    }


class MeanScores(MergingMetric):
    """The mean over rows of each named score."""

    totals: Tensor
    rows: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)
        self.add_counts("totals", len(self.names))
        self.add_counts("rows")

    def update(self, scores: Mapping[str, Tensor]) -> None:
        stacked = torch.stack([scores[name] for name in self.names])
        # Not in place: after Trainer.validate, the states are tensors of inference mode.
        self.totals = self.totals + stacked.sum(1, dtype=torch.float64)
        self.rows = self.rows + stacked.shape[1]

    def compute(self) -> dict[str, float]:
        return dict(zip(self.names, (self.totals / self.rows).tolist(), strict=True))
