"""What is fitted after training: the repair, the recalibration, the dial's `a`, the level and the balance."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import pyarrow as pa
import torch
from torch.special import ndtr

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.forecaster.config import DEFAULT_A, WORST_SHARE, ModelConfig
from lightning_ccf.forecaster.distributions.likelihood import cell_scores, pit_score, score_between
from lightning_ccf.forecaster.distributions.randomized import dial_map, stratified_draws
from lightning_ccf.forecaster.distributions.recalibration import LEAST_ROWS, fit_groups
from lightning_ccf.forecaster.given import require_a_distribution
from lightning_ccf.forecaster.metrics.uniformity import calibration_error
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.repair.backtest import followed
from lightning_ccf.forecaster.repair.balancing import balanced
from lightning_ccf.forecaster.repair.fitting import repaired
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import Grouping
from lightning_ccf.forecaster.table.keys import ROW_KEY
from lightning_ccf.forecaster.table.prepared import PreparedTable

# Reads the rows, and is called only if the settings need them.
HeldOut = Callable[[], pa.Table]

_LEAST_A = 0.005
_LEAST_SEARCHED_OUTCOMES = 10
_PITS_IN_A_GROUP = 100_000


def needs_rows(settings: ModelConfig) -> bool:
    return settings.recalibration != "none" or (settings.name == "dial" and settings.worst_group is not None)


def calibrated(
    model: ForecastModel, settings: ModelConfig, held_out: HeldOut, audited: Sequence[str]
) -> ForecastModel:
    """The steps that held-out rows fit, each done anew. `audited` names the audit's group columns."""
    model = replace(model, repair=None, recency=None)
    if settings.repairs and model.states != "means":
        counts = model.targets(held_out()).unique(return_counts=True)[1]
        # With next to no rare outcomes to object, trees would take their chance to 0 round by round.
        unsearched = {"repair_depth": 0} if counts.sum() - counts.max() < _LEAST_SEARCHED_OUTCOMES else {}
        model = repaired(model, settings.model_copy(update=unsearched), held_out(), audited)
    model = recalibrated(model, settings, held_out)
    return (
        dialled(model, settings, held_out)
        if settings.name == "dial"
        else _with_central_spread(model, held_out())
    )


def settled(
    model: ForecastModel, settings: ModelConfig, prepared: PreparedTable, audited: Sequence[str]
) -> ForecastModel:
    """All steps: those of `calibrated`, and then those that read the training rows too."""
    model = calibrated(replace(model, balance=None), settings, cache(prepared.held_out), audited)
    learned = cache(prepared.learned)
    if model.profile.columns.follows_time and settings.is_ensemble:
        model = followed(model, settings, learned())
    # A chance is balanced by its repair, and quantiles have no mean.
    if model.states == "means" or not (model.profile.target.yes_or_no or model.levels):
        model = balanced(model, settings, learned(), audited)
    return model


def _with_central_spread(model: ForecastModel, table: pa.Table) -> ForecastModel:
    """A network that reads `r` leaves room for its draws, so its forecast at `r = 0.5` is too wide."""
    central = replace(model, central_spread=1.0).family(table).plain()
    z = pit_score(
        central, model.targets(table), model.support, torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    )
    return replace(model, central_spread=max(float(z.clamp(-5, 5).square().mean().sqrt()), 1e-3))


def dialled(model: ForecastModel, settings: ModelConfig, held_out: HeldOut) -> ForecastModel:
    if settings.name != "dial":
        return model
    if settings.a != 1 or settings.recalibration != "none":
        require_a_distribution(model)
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
    z = pit_score(model.family(table).at(r), model.targets(table), model.support, tie)
    return replace(
        model, knots=fit_groups(z.numpy(), model.groups(Cells.of(model.profile, table)).numpy(), groups)
    )


def solve_a(model: ForecastModel, table: pa.Table, wanted: float) -> float:
    """The largest `a` at which the worst fifth of the rows has the wanted error, over many draws of `r`."""
    from scipy.optimize import brentq

    base = replace(model, a=1.0).family(table).at(torch.zeros(()))
    scores = torch.stack(cell_scores(base, model.targets(table), model.support))
    scores = scores[:, score_between(scores[0], scores[1], scores.new_tensor(0.5)).argsort()]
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
