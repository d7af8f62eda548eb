"""Each row's scores, and the measures that need nothing else."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll
from lightning_ccf.forecaster.losses import jittered
from lightning_ccf.forecaster.metrics.calibration import AverageError, WorstGroupCurve
from lightning_ccf.forecaster.metrics.sharpness import MeanScores, spread_scores
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.keys import ROW_KEY, SERVING_KEY

WORST_GROUP = f"worst_group@{WORST_SHARE}"
_MEANS = ("nll", "nll_jittered", "crps", "interval_width", "deviation", "coverage", "mae")


def draw_column(model: ForecastModel) -> str:
    """Rows are scored at the `r` that they are served. Where `r` has no effect, each row has its own."""
    return ROW_KEY if model.a == 1 else SERVING_KEY


def row_scores(model: ForecastModel, table: pa.Table) -> dict[str, Tensor]:
    target, grid = model.profile.target, model.grid
    y = torch.tensor(table[model.profile.columns.target].to_numpy())
    r = torch.from_numpy(model.draws("r", table[draw_column(model)]))
    if model.r_column:
        r = torch.tensor(table[model.r_column].to_numpy())
    tie = torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    family = model.family(table)
    distribution = family.at(r)
    _, nll = pit_and_nll(distribution, y, grid, tie)
    rounded = target.step is not None and grid is None
    median = family.at(torch.full_like(r, 0.5)).inverse(torch.zeros_like(r))
    return {
        "r": r,
        "pit": family.pit(y, r, grid, tie),
        "mean_pit": family.mean_pit(y),
        "nll": nll,
        "nll_jittered": pit_and_nll(distribution, jittered(y, target.step, tie), None, tie)[1]
        if rounded
        else nll,
        "mae": ((grid.nearest(median) if grid else median) - y).abs(),
        **spread_scores(distribution, y, grid),
    }


class Scorecard(nn.Module):
    """Sharpness, average error and the worst-group curve."""

    def __init__(self) -> None:
        super().__init__()
        self.means = MeanScores(_MEANS)
        self.average = AverageError()
        self.worst = WorstGroupCurve()

    @property
    def rows(self) -> int:
        return int(self.means.rows)

    def update(self, model: ForecastModel, table: pa.Table) -> dict[str, Tensor]:
        scores = row_scores(model, table)
        self.means.update(scores)
        self.average.update(scores["pit"])
        self.worst.update(scores["pit"], scores["mean_pit"])
        return scores

    def merge(self, other: "Scorecard") -> None:
        for mine, theirs in zip(self.modules(), other.modules(), strict=True):
            if isinstance(mine, Metric) and isinstance(theirs, Metric):
                mine.merge_state(theirs)

    def curve(self) -> dict[float, float]:
        return dict(zip(self.worst.shares, self.worst.compute().tolist(), strict=True))

    def metrics(self) -> dict[str, Any]:
        errors = {"average_error": float(self.average.compute()), WORST_GROUP: self.curve()[WORST_SHARE]}
        return self.means.compute() | errors
