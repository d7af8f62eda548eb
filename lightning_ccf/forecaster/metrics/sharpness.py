"""What calibration costs: means of scores that each row has by itself."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.distributions.support import Grid, Support
from lightning_ccf.forecaster.metrics.base import MergingMetric

# Integrals over a distribution are sums over these scores, weighted by the normal density.
NODES = torch.linspace(-4, 4, 33, dtype=torch.float64)[:, None]
_WEIGHTS = torch.softmax(-0.5 * NODES.square(), 0)
_LEVELS = torch.tensor([[0.05], [0.5], [0.95]], dtype=torch.float64)


def spread_scores(distribution: Map, y: Tensor, support: Support) -> dict[str, Tensor]:
    """For each row: `crps`, the mean (`forecast`), the `deviation`, the 90% interval's width and `coverage`.

    `pinball` is the mean of `(q - y) * ([q > y] - level)` over the levels 0.05, 0.5 and 0.95.
    `quantiles` is `[nodes, rows]`, at the scores `NODES`.
    """
    quantiles = support.nearest(distribution.inverse(torch.cat([ndtri(_LEVELS), NODES]).expand(-1, len(y))))
    (low, _, high), errors = quantiles[:3], quantiles - y
    pinball = errors * ((errors > 0).double() - torch.cat([_LEVELS, ndtr(NODES)]))
    mean = (_WEIGHTS * quantiles[3:]).sum(0)
    slack = 1e-4 * support.step if isinstance(support, Grid) else 0.0
    return {
        "crps": 2 * (_WEIGHTS * pinball[3:]).sum(0),
        "pinball": pinball[:3].mean(0),
        "forecast": mean,
        "quantiles": quantiles[3:],
        "deviation": (_WEIGHTS * (quantiles[3:] - mean).square()).sum(0).sqrt(),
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

    def update(self, scores: Mapping[str, Tensor], weight: Tensor | None = None) -> None:
        stacked = torch.stack([scores[name] for name in self.names])
        weight = stacked.new_ones(stacked.shape[1]) if weight is None else weight
        # Not in place: after Trainer.validate, the states are tensors of inference mode.
        self.totals = self.totals + (stacked * weight).sum(1, dtype=torch.float64)
        self.rows = self.rows + weight.sum(dtype=torch.float64)

    def compute(self) -> dict[str, float]:
        return dict(zip(self.names, (self.totals / self.rows).tolist(), strict=True))
