"""Fitting the balance, so that the means add up to the outcomes in all and in each named group."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.repair.correction import Balance, BalancePlan, RepairPlan, per_unit
from lightning_ccf.forecaster.repair.fitting import NO_FOREST, fit_corrections
from lightning_ccf.forecaster.repair.named import GroupCorrection, group_codes
from lightning_ccf.forecaster.repair.residuals import MeanResiduals, shifted
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import group_column
from lightning_ccf.forecaster.table.profile import Limits, finite_or_not
from lightning_ccf.forecaster.table.shape import find_fences

# A far target counts in full if so many rows come within this factor of its distance from the median.
_LEAST_FAR_ROWS, _FAR_FACTOR = 3, 8.0
_PASSES, _LEAST_ROWS = 5, 100


def balanced(
    model: ForecastModel, settings: ModelConfig, table: pa.Table, audited: Sequence[str]
) -> ForecastModel:
    """`table` has the training rows too: under heavy tails, the held-out ones alone say little of a sum.

    Only another model's means are searched with trees, since a network's follow its repaired distribution.
    """
    profile, cells = model.profile, Cells.of(model.profile, table)
    limits = priced_limits(model.targets(table).numpy())
    y, weight = (
        model.targets(table).clamp(*finite_or_not(limits)),
        torch.tensor(profile.learning_weights(table)),
    )
    none = RepairPlan(rows=len(table), barred=(), groups=(), depth=0, reference=None)
    plan = BalancePlan(corrections=none, unit=None, limits=limits)
    mean = replace(model, balance=Balance(plan, NO_FOREST)).mean(cells)
    squares = float(weight @ (y - mean).square()) + 1e-300
    if y.min() >= 0 and (mean.min() >= 0 or profile.columns.exposure) and min(weight @ y, weight @ mean) > 0:
        residuals = MeanResiduals(y, mean.clamp(min=0), weight, None, squares / float(weight @ mean))
    else:
        residuals = MeanResiduals(y, mean, weight, math.sqrt(squares / float(weight.sum())), 1.0)
    corrections, forest = none, NO_FOREST
    if settings.repairs:
        search = settings if model.states == "means" else settings.model_copy(update={"repair_depth": 0})
        corrections, forest, _ = fit_corrections(
            model, search, table, audited, residuals, per_unit(cells, mean)
        )
    unpriced = float(weight @ (model.targets(table) - y) / weight.sum())
    plan = BalancePlan(corrections=corrections, unit=residuals.unit, limits=limits, unpriced=unpriced)
    left = replace(residuals, mean=Balance(plan, forest).applied(cells, mean))
    asked = [
        group_column(profile.columns, name, "forecaster.repair_groups") for name in settings.repair_groups
    ]
    groups = (*corrections.groups, *_evened(left, group_codes(cells, asked * settings.repairs)))
    plan = plan.model_copy(update={"corrections": corrections.model_copy(update={"groups": groups})})
    return replace(model, balance=Balance(plan, forest))


def _evened(left: MeanResiduals, codes: dict[str, Tensor]) -> list[GroupCorrection]:
    """What makes the sums agree: in each group of these columns in turn, and last in all rows."""
    shifts: dict[tuple[tuple[str, ...], tuple[int, ...]], float] = defaultdict(float)
    every = torch.zeros(len(left.y), dtype=torch.long)
    for column in [*list(codes) * _PASSES, None]:
        group = codes[column] if column else every
        actual, expected, rows = (torch.bincount(group, left.weight * own) for own in (left.y, left.mean, 1))
        shift = (actual / expected).log() if left.unit is None else (actual - expected) / (rows * left.unit)
        shift = shift.where(shift.isfinite() & (torch.bincount(group) >= (_LEAST_ROWS if column else 0)), 0)
        left = replace(left, mean=shifted(left.mean, shift[group], left.unit))
        for code in shift.nonzero()[:, 0].tolist():
            shifts[((column,), (code,)) if column else ((), ())] += float(shift[code])
    return [
        GroupCorrection(columns=of, codes=at, shift=shift, log_scale=0.0)
        for (of, at), shift in shifts.items()
    ]


def priced_limits(y: NDArray[np.float64]) -> Limits:
    """How far out a target counts in a mean. One mistyped amount would otherwise set every row's price."""
    limits: list[float | None] = []
    centre = float(np.median(y))
    for side, fence in zip((-1, 1), find_fences(y), strict=True):
        if fence is None:
            limits.append(None)
            continue
        distance = _FAR_FACTOR * float(np.sort(side * (y - centre))[-_LEAST_FAR_ROWS:][0])
        limits.append(centre + side * max(distance, abs(fence - centre)))
    return limits[0], limits[1]
