"""What is fitted on held-out rows after training: the recalibration, and the dial's `a`."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.forecaster.config import DEFAULT_A, WORST_SHARE, ModelConfig
from lightning_ccf.forecaster.distributions.likelihood import cell_scores, pit_score, score_between
from lightning_ccf.forecaster.distributions.randomized import dial_map, stratified_draws
from lightning_ccf.forecaster.distributions.recalibration import LEAST_ROWS, fit_groups
from lightning_ccf.forecaster.metrics.uniformity import calibration_error
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.groups import Grouping
from lightning_ccf.forecaster.table.keys import ROW_KEY

# Reads the rows, and is called only if the settings need them.
HeldOut = Callable[[], pa.Table]

_LEAST_A = 0.005
_PITS_IN_A_GROUP = 100_000


def needs_rows(settings: ModelConfig) -> bool:
    return settings.recalibration != "none" or (settings.name == "dial" and settings.worst_group is not None)


def dialled(model: ForecastModel, settings: ModelConfig, held_out: HeldOut) -> ForecastModel:
    if settings.name != "dial":
        return model
    if settings.worst_group is None:
        return replace(model, a=settings.a or DEFAULT_A)
    a = solve_a(model, held_out(), settings.worst_group)
    say(f"a = {a:g} gives a worst-group error of {settings.worst_group:g} or less on held-out rows")
    return replace(model, a=a)


def check_recalibration(settings: ModelConfig, held_out_rows: int) -> None:
    if settings.recalibration != "none" and held_out_rows < LEAST_ROWS:
        raise InputError(
            f"Recalibration needs {LEAST_ROWS} validation rows, and there are {held_out_rows}. "
            "Raise data.validation_share, or set forecaster.recalibration=none."
        )


def recalibrated(model: ForecastModel, settings: ModelConfig, held_out: HeldOut) -> ForecastModel:
    """The dial's base is recalibrated, not its output, so that its closed form holds at every `a`."""
    model = replace(model, a=1.0 if settings.name == "dial" else None, knots=None, group_column=None)
    if settings.recalibration == "none":
        return model
    table = held_out()
    check_recalibration(settings, len(table))
    groups = 1
    if settings.recalibration == "group":
        grouping = Grouping.named(model.profile, str(settings.group), "forecaster.group")
        model, groups = replace(model, group_column=grouping.column), len(grouping.labels)
    r, tie = (torch.from_numpy(model.draws(name, table[ROW_KEY])) for name in ("fitting r", "tie"))
    z = pit_score(model.family(table).at(r), _targets(model, table), model.grid, tie)
    return replace(model, knots=fit_groups(z.numpy(), model.groups(table), groups))


def solve_a(model: ForecastModel, table: pa.Table, wanted: float) -> float:
    """The largest `a` at which the worst fifth of the rows has the wanted error, over many draws of `r`."""
    from scipy.optimize import brentq

    base = replace(model, a=1.0).family(table).at(torch.zeros(()))
    scores = torch.stack(cell_scores(base, _targets(model, table), model.grid.step if model.grid else 0.0))
    scores = scores[:, scores.sum(0).argsort()]
    size = max(1, round(WORST_SHARE * len(table)))
    r = stratified_draws(max(32, _PITS_IN_A_GROUP // size))[:, None]
    ties = torch.rand(len(r), size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    groups = [score_between(low, high, ties) for low, high in (scores[:, :size], scores[:, -size:])]

    def excess(a: float) -> float:
        return max(calibration_error(ndtr(dial_map(a, r).forward(z)[0])) for z in groups) - wanted

    if excess(1.0) <= 0:
        return 1.0
    if (left := excess(_LEAST_A)) > 0:
        raise InputError(
            f"forecaster.worst_group={wanted:g} is out of reach: even at a={_LEAST_A} the error is "
            f"{wanted + left:.3g}. Ask for more than that."
        )
    return round(float(brentq(excess, _LEAST_A, 1.0, xtol=1e-5)), 4)


def _targets(model: ForecastModel, table: pa.Table) -> Tensor:
    return torch.tensor(table[model.profile.columns.target].to_numpy())
