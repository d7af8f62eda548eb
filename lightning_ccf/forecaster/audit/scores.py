"""Each row's scores, and the measures that need nothing else."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.special import ndtr
from torchmetrics import Metric

from lightning_ccf.forecaster.audit.claims import Claims
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.forecaster.distributions.bands import band_ends, passed, quantiles_at
from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll, score_at
from lightning_ccf.forecaster.distributions.randomized import Dial
from lightning_ccf.forecaster.distributions.support import Grid
from lightning_ccf.forecaster.metrics.calibration import AverageError, WorstGroupCurve
from lightning_ccf.forecaster.metrics.deviance import deviance, deviance_power, usual_variance
from lightning_ccf.forecaster.metrics.events import EventScores
from lightning_ccf.forecaster.metrics.sharpness import MeanScores, spread_scores
from lightning_ccf.forecaster.model import ForecastModel, Forecasts
from lightning_ccf.forecaster.network.losses import jittered
from lightning_ccf.forecaster.table.keys import ROW_KEY, SERVING_KEY

WORST_GROUP = f"worst_group@{WORST_SHARE}"
_MEANS = (
    "nll",
    "nll_jittered",
    "crps",
    "interval_width",
    "deviation",
    "coverage",
    "mae",
    "pinball",
    "deviance",
)
# All that can be measured of forecasts that state so little.
_STATED = {"means": ("deviance",), "interval": ("coverage", "interval_width")}


def draw_column(model: ForecastModel) -> str:
    """Rows are scored at the `r` that they are served. Where `r` has no effect, each row has its own."""
    return ROW_KEY if model.a == 1 else SERVING_KEY


def row_scores(forecasts: Forecasts, claims: Claims, table: pa.Table, plain: bool) -> dict[str, Tensor]:
    """Of the randomized forecasts, or of the `plain` ones. `mae` and `chance` are always plain.

    `pits` is what may be tested. For given quantiles it is a draw from the band that the target fell in:
    the least and the most that ties allow, `[2, rows]`. Otherwise it is `pit`.
    """
    model = forecasts.model
    target, support, y = model.profile.target, model.support, model.targets(table)
    r = torch.from_numpy(model.draws("r", table[draw_column(model)]))
    if model.r_column:
        r = torch.tensor(table[model.r_column].to_numpy())
    tie = torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    base = forecasts.plain
    family = Dial(base, 1.0) if plain else forecasts.family
    support = support.plain() if plain or model.a == 1 else support
    distribution = family.at(r)
    nll = nll_jittered = pit_and_nll(distribution, y, support, tie)[1]
    if target.step is not None and not isinstance(support, Grid):
        moved = torch.where(support.cell(y).has_mass, y, jittered(y, target.step, tie))
        nll_jittered = pit_and_nll(distribution, moved, support, tie)[1]
    event = chance = torch.zeros_like(y)
    if (border := claims.event_above) is not None:
        event, chance = (y > border).double(), ndtr(-score_at(base, torch.full_like(y, border), support))
    if model.chance_column:
        chance = torch.tensor(table[model.chance_column].to_numpy())
    spread = spread_scores(distribution, y, support)
    mean = spread["forecast"] if model.levels else forecasts.mean()
    power, exposure = deviance_power(model.profile), torch.from_numpy(model.profile.columns.exposures(table))
    priced = y.clamp(*model.priced)
    pits = pit = family.pit(y, r, support, tie)
    if model.levels and (plain or model.a == 1):
        pits = torch.lerp(*band_ends(model.levels, passed(base, model.levels, y, support)), tie)
    if claims.states == "interval":
        low, high = quantiles_at(base, model.levels, len(y), support.plain())
        ends = passed(base, model.levels, y, support.plain())
        spread |= {"interval_width": high - low, "coverage": ends[1, 0] - ends[0, 1]}
    if not claims.has_pits:
        pits = torch.stack([torch.zeros_like(y), torch.ones_like(y)])
    above, reached = passed(base, claims.counted, y, support.plain())
    return {
        "r": r,
        "weight": torch.from_numpy(model.profile.columns.weights(table)),
        "target": y.clamp(*support.plain().reach),
        "event": event,
        "chance": chance,
        "pit": pit,
        "pits": pits,
        "mean_pit": family.mean_pit(y, support),
        "above": above,
        "reached": reached,
        "nll": nll,
        "nll_jittered": nll_jittered,
        "mae": (support.plain().nearest(base.inverse(torch.zeros_like(r))) - y).abs(),
        **spread,
        "forecast": mean,
        "deviance": deviance(priced, mean, power, exposure),
        "variance": usual_variance(mean, power, exposure),
    }


class Scorecard(nn.Module):
    """Sharpness, average error and the worst-group curve; and for a question of yes or no, its measures."""

    def __init__(self, claims: Claims, plain: bool = False) -> None:
        super().__init__()
        self.claims, self.is_plain = claims, plain
        self.means = MeanScores(_MEANS)
        self.average = AverageError()
        self.worst = WorstGroupCurve()
        self.events = EventScores()
        self.rows = 0

    def update(self, forecasts: Forecasts, table: pa.Table) -> dict[str, Tensor]:
        scores = row_scores(forecasts, self.claims, table, self.is_plain)
        weight = scores["weight"]
        self.rows += len(table)
        self.means.update(scores, weight)
        self.average.update(scores["pits"], weight)
        self.worst.update(scores["pit"], scores["mean_pit"], weight)
        if self.claims.event_above is not None:
            self.events.update(scores["chance"], scores["event"], weight)
        return scores

    def merge(self, other: "Scorecard") -> None:
        for mine, theirs in zip(self.modules(), other.modules(), strict=True):
            if isinstance(mine, Metric) and isinstance(theirs, Metric):
                mine.merge_state(theirs)
            elif isinstance(mine, Scorecard) and isinstance(theirs, Scorecard):
                mine.rows += theirs.rows

    def curve(self) -> dict[float, float]:
        return dict(zip(self.worst.shares, self.worst.compute().tolist(), strict=True))

    def metrics(self) -> dict[str, Any]:
        means = self.means.compute()
        if not self.claims.has_pits:
            return {name: means[name] for name in _STATED[self.claims.states]}
        if not self.claims.amounts:
            del means["deviance"]
        errors = {"average_error": float(self.average.compute()), WORST_GROUP: self.curve()[WORST_SHARE]}
        return means | errors | self.events.compute()
