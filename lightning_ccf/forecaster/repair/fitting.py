"""Fitting a repair on rows that trained no weight and will not be audited.

This is multicalibration (Hebert-Johnson et al. 2018) on the score `z`: named groups, their crossings, then
groups that trees find, and the named ones again in case the trees disturbed them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.distributions.bands import quantiles_at
from lightning_ccf.forecaster.distributions.likelihood import cell_scores, score_between
from lightning_ccf.forecaster.distributions.maps import Chain, Map
from lightning_ccf.forecaster.distributions.recalibration import fit_groups
from lightning_ccf.forecaster.metrics.uniformity import calibration_error, chance_of_error
from lightning_ccf.forecaster.model import ForecastModel, in_batches
from lightning_ccf.forecaster.repair.correction import Repair, RepairPlan, correcting, score_of, tree_features
from lightning_ccf.forecaster.repair.named import applied, fit_named, group_codes
from lightning_ccf.forecaster.repair.residuals import Pulling, Residuals
from lightning_ccf.forecaster.repair.trees import FOLDS, fit_forest
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import few_categories, group_column, monotone_signs
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY

NO_FOREST = torch.zeros(0, 1, 7, dtype=torch.float64)
_LEAST_SEARCHED_ROWS = 150
# Fewer rows say too little about the tails.
_LEAST_RESHAPED_ROWS, _BEYOND_CHANCE = 500, 0.002


def repaired(
    model: ForecastModel, settings: ModelConfig, table: pa.Table, audited: Sequence[str]
) -> ForecastModel:
    """`audited` names the audit's group columns. Those that are not hidden are repaired by name too."""
    model = replace(model, repair=None, knots=None, group_column=None, a=1.0)
    profile, columns = model.profile, model.profile.columns
    table = table.filter(profile.learning_weights(table) > 0)
    if model.levels and len(table):
        # A row whose quantiles are all equal has no spread that a correction could stretch.
        quantiles = _quantiles(model, table)
        table = table.filter((~torch.isclose(quantiles[0], quantiles[-1], 1e-12, 1e-20)).numpy())
    if not len(table):
        return model
    residuals, forecasts = scored(model, table)
    # A correction that followed the forecast itself could undo a monotone feature's order.
    read = None if settings.monotone else forecasts
    plan, forest, state = fit_corrections(model, settings, table, audited, residuals, read)
    rows_per_unit = _rows_per_unit(table)
    ties = torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    z = score_between(*residuals.corrected(state), ties)
    # Two outcomes have no shape to mend, and the knots take no weights.
    reshapes = not (profile.target.yes_or_no or columns.weight)
    knots = _shape(z, rows_per_unit) if reshapes else None
    if model.levels and not _betters_the_quantiles(model, table, correcting(state, knots), rows_per_unit):
        plan, forest, knots = plan.model_copy(update={"groups": ()}), forest[:0], None
    return replace(model, repair=Repair(plan, forest, knots))


def fit_corrections(
    model: ForecastModel,
    settings: ModelConfig,
    table: pa.Table,
    audited: Sequence[str],
    residuals: Pulling,
    forecasts: Tensor | None,
) -> tuple[RepairPlan, Tensor, Tensor]:
    """The named groups' corrections, the forest, and each row's correction by what did not see it.

    The trees may split on `forecasts`, one number for each row.
    """
    profile, columns, cells = model.profile, model.profile.columns, Cells.of(model.profile, table)
    allowed = [group_column(columns, name, "forecaster.repair_groups") for name in settings.repair_groups]
    barred = tuple(
        name
        for name in (*columns.hidden, *profile.slow_columns, *monotone_signs(columns, settings))
        if not {name, *columns.as_read([name])} & {*allowed}
    )
    named = [
        *allowed,
        *(group_column(columns, name, "evaluation.groups") for name in audited),
        *few_categories(profile),
    ]
    codes, rows_per_unit = group_codes(cells, [n for n in named if n not in barred]), _rows_per_unit(table)
    groups = fit_named(residuals, applied([], codes, cells.zeros), codes, rows_per_unit)
    state, forest = applied(groups, codes, cells.zeros), NO_FOREST
    fold = torch.from_numpy(model.draws("repair folds", table[UNIT_KEY]) * FOLDS).long()
    if settings.repair_depth and len(table) >= _LEAST_SEARCHED_ROWS and len(fold.unique()) == FOLDS:
        scales = isinstance(residuals, Residuals) and not profile.target.yes_or_no
        features = tree_features(cells, barred, cells.zeros if forecasts is None else forecasts).numpy()
        search = (settings.repair_depth, settings.repair_rate, scales)
        forest, left_out = fit_forest(residuals, state, features, fold, *search)
        state += left_out
    if groups or len(forest):
        later = fit_named(residuals, state, codes, rows_per_unit)
        groups, state = groups + later, state + applied(later, codes, cells.zeros)
    reference = None if forecasts is None else profile.target.values.median
    plan = RepairPlan(
        rows=len(table), barred=barred, groups=tuple(groups), depth=settings.repair_depth, reference=reference
    )
    return plan, forest, state


def _rows_per_unit(table: pa.Table) -> float:
    sizes = np.unique(table[UNIT_KEY].to_numpy(), return_counts=True)[1]
    return float((sizes**2).sum() / sizes.sum())


def _quantiles(model: ForecastModel, table: pa.Table, *maps: Map) -> Tensor:
    """`[levels, rows]`: the given ones, after `maps`."""
    distribution = Chain(model.family(table).plain(), *maps)
    return quantiles_at(distribution, model.levels, len(table), model.support.plain())


def _betters_the_quantiles(
    model: ForecastModel, table: pa.Table, maps: list[Map], rows_per_unit: float
) -> bool:
    """Whether `maps` lower the given quantiles' pinball loss by two standard errors.

    The fit also mends the curve that we drew between the quantiles, which is no reason to move them.
    """
    y = model.targets(table)
    errors = torch.stack([_quantiles(model, table), _quantiles(model, table, *maps)]) - y
    before, after = (errors * ((errors > 0).double() - y.new_tensor(model.levels)[:, None])).sum(1)
    gain = y.new_tensor(model.profile.learning_weights(table)) * (before - after)
    return bool(gain.sum() > 2 * (rows_per_unit * gain.square().sum()).sqrt())


def scored(model: ForecastModel, table: pa.Table) -> tuple[Residuals, Tensor]:
    """Where the targets lie in their plain forecasts, and where the median of all targets does."""
    pieces = []
    for batch in in_batches(table):
        base, y = model.family(batch).plain(), model.targets(batch)
        forecasts = score_of(base, torch.zeros_like(y), model.profile.target.values.median)
        pieces.append((*cell_scores(base, y, model.support), forecasts))
    low, high, forecasts = map(torch.cat, zip(*pieces, strict=True))
    return Residuals(low, high, torch.from_numpy(model.profile.learning_weights(table))), forecasts


def _shape(z: Tensor, rows_per_unit: float) -> Tensor | None:
    """An isotonic map, if the scores are still not normal by more than chance."""
    if (
        len(z) < _LEAST_RESHAPED_ROWS
        or chance_of_error(calibration_error(ndtr(z)), len(z) / rows_per_unit) > _BEYOND_CHANCE
    ):
        return None
    return fit_groups(z.numpy(), np.zeros(len(z), np.int64), 1)
