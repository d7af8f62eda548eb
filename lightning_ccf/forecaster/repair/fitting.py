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
from lightning_ccf.forecaster.repair.correction import Repair, RepairPlan, correcting, tree_features
from lightning_ccf.forecaster.repair.named import applied, fit_named, group_codes
from lightning_ccf.forecaster.repair.residuals import Residuals
from lightning_ccf.forecaster.repair.trees import FOLDS, fit_forest
from lightning_ccf.forecaster.table.groups import few_categories, group_column
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY

_LEAST_SEARCHED_ROWS = 150
# Fewer rows say too little about the tails.
_LEAST_RESHAPED_ROWS, _BEYOND_CHANCE = 500, 0.002


def repaired(
    model: ForecastModel, settings: ModelConfig, table: pa.Table, audited: Sequence[str]
) -> ForecastModel:
    """`audited` names the audit's group columns. Those that are not hidden are repaired by name too."""
    model = replace(model, repair=None, knots=None, group_column=None, a=1.0)
    profile, columns = model.profile, model.profile.columns
    allowed = [group_column(columns, name, "forecaster.repair_groups") for name in settings.repair_groups]
    barred = tuple(name for name in columns.hidden if not {name, *columns.as_read([name])} & {*allowed})
    named = [
        *allowed,
        *(group_column(columns, n, "evaluation.groups") for n in audited),
        *few_categories(profile),
    ]
    table = table.filter(profile.learning_weights(table) > 0)
    if model.levels and len(table):
        # A row whose quantiles are all equal has no spread that a correction could stretch.
        quantiles = _quantiles(model, table)
        table = table.filter((~torch.isclose(quantiles[0], quantiles[-1], 1e-12, 1e-20)).numpy())
    if not len(table):
        return model
    reference = profile.target.values.median
    residuals, features = _scored(model, table, barred, reference)
    codes = group_codes(profile, table, [name for name in named if name not in barred])
    sizes = np.unique(table[UNIT_KEY].to_numpy(), return_counts=True)[1]
    rows_per_unit = float((sizes**2).sum() / sizes.sum())

    state = torch.zeros(len(table), 2, dtype=torch.float64)
    groups = fit_named(residuals, state, codes, rows_per_unit)
    state += applied(groups, codes, len(table))
    forest = torch.zeros(0, 1, 7, dtype=torch.float64)
    fold = torch.from_numpy(model.draws("repair folds", table[UNIT_KEY]) * FOLDS).long()
    if settings.repair_depth and len(table) >= _LEAST_SEARCHED_ROWS and len(fold.unique()) == FOLDS:
        search = (settings.repair_depth, settings.repair_rate, not profile.target.yes_or_no)
        forest, left_out = fit_forest(residuals, state, features.numpy(), fold, *search)
        state += left_out
    if groups or len(forest):
        later = fit_named(residuals, state, codes, rows_per_unit)
        groups, state = groups + later, state + applied(later, codes, len(table))
    ties = torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    z = score_between(*residuals.corrected(state), ties)
    # Two outcomes have no shape to mend, and the knots take no weights.
    reshapes = not (profile.target.yes_or_no or columns.weight)
    plan = RepairPlan(
        rows=len(table), barred=barred, groups=tuple(groups), depth=settings.repair_depth, reference=reference
    )
    knots = _shape(z, rows_per_unit) if reshapes else None
    if model.levels and not _betters_the_quantiles(model, table, correcting(state, knots), rows_per_unit):
        plan, forest, knots = plan.model_copy(update={"groups": ()}), forest[:0], None
    return replace(model, repair=Repair(plan, forest, knots))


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


def _scored(
    model: ForecastModel, table: pa.Table, barred: tuple[str, ...], reference: float
) -> tuple[Residuals, Tensor]:
    pieces = []
    for batch in in_batches(table):
        base = model.family(batch).plain()
        low, high = cell_scores(base, model.targets(batch), model.support)
        pieces.append((low, high, tree_features(model.profile, barred, reference, batch, base)))
    low, high, features = map(torch.cat, zip(*pieces, strict=True))
    return Residuals(low, high, torch.from_numpy(model.profile.learning_weights(table))), features


def _shape(z: Tensor, rows_per_unit: float) -> Tensor | None:
    """An isotonic map, if the scores are still not normal by more than chance."""
    if (
        len(z) < _LEAST_RESHAPED_ROWS
        or chance_of_error(calibration_error(ndtr(z)), len(z) / rows_per_unit) > _BEYOND_CHANCE
    ):
        return None
    return fit_groups(z.numpy(), np.zeros(len(z), np.int64), 1)
