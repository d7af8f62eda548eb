"""The correction by the latest rows: each series' present level, and how wide intervals ahead must be."""

import torch
from torch import Tensor

from lightning_ccf.forecaster.distributions.maps import Map, Standardise
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.profile import Stored


class Recency(Stored):
    """`level` and the `levels` of each column's groups shift the score `z`, whose `variance` is then this.

    That holds from the time `end` to `horizon` after it. Further on, the variance rises by `growth` in each
    horizon. Before `end`, the correction fades.
    """

    end: float
    horizon: float
    level: float
    levels: dict[str, tuple[float, ...]]
    variance: float
    growth: float

    def map(self, cells: Cells) -> Map:
        shift = cells.zeros + self.level
        for column, levels in self.levels.items():
            shift = shift + shift.new_tensor(levels)[cells.groups(column)]
        ahead = self._horizons_ahead(cells)
        share = ahead.clamp(-50, 0).exp()
        variance = self.variance + self.growth * (ahead - 0.5).clamp(0, 100)
        return Standardise(share * shift, (1 + share * (variance - 1)).sqrt())

    def _horizons_ahead(self, cells: Cells) -> Tensor:
        if (time := cells.profile.trend_column) is None:
            return cells.zeros
        return torch.nan_to_num((cells[time] - cells.zeros.new_tensor(self.end)) / self.horizon)
