"""Fitting the correction by the latest rows, by trying it on the past.

A series' level is the fading mean of its errors. At each earlier time, that is set against the errors that
followed. This picks how fast it fades and how far it is trusted, and shows how wide the intervals must be.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.distributions.likelihood import score_between
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.repair.fitting import scored
from lightning_ccf.forecaster.repair.recency import Recency
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.dates import without_strays
from lightning_ccf.forecaster.table.groups import Grouping, few_categories, monotone_signs
from lightning_ccf.forecaster.table.keys import IS_HELD, ROW_KEY

Floats = NDArray[np.float64]
Places = NDArray[np.int64]
# Dates are forecast a month ahead, and other times a twelfth of their range. The past is so many horizons.
_MONTH, _SHARE_AHEAD, _LEAST_HORIZONS, _MOST_HORIZONS = 30.0, 1 / 12, 6, 24
_STEPS_AHEAD, _LEAST_STEPS = 15, 8
# In horizons; and in rows with nothing to correct.
_HALF_LIVES, _CALM_ROWS = (0.07, 0.15, 0.3, 0.6, 1.2, 2.4), (1.0, 10.0, 100.0)
_MOST_COLUMNS, _LEAST_EVIDENCE = 8, 0.5
# The spread is that of about so many of the latest rows, and of no less than so many horizons.
_ROWS_FOR_SPREAD, _HORIZONS_FOR_SPREAD = 300, 2.0
# The trend and the seasons were fitted with hindsight, which hides most of a slow error: the more, the fewer
# horizons there are. Divided by their number, this is how many times its variance is added.
_HINDSIGHT, _MOST_HINDSIGHT, _ROWS_IN_A_STRETCH = 54.0, 4.0, 10
_ORDINARY = 4.0


def followed(model: ForecastModel, settings: ModelConfig, table: pa.Table) -> ForecastModel:
    """`table` is as `PreparedTable.learned` gives it."""
    profile, time = model.profile, str(model.profile.columns.time)
    times = table[time].to_numpy()
    table = table.filter(times == times.clip(*without_strays(times)))
    moments = np.unique(table[time].to_numpy())
    if len(moments) < _LEAST_STEPS:
        return model
    end, span, spacing = moments[-1], moments[-1] - moments[0], float(np.median(np.diff(moments)))
    horizon = min(_MONTH, span / _LEAST_HORIZONS) if time in profile.columns.dates else span * _SHARE_AHEAD
    step = spacing * np.ceil(horizon / _STEPS_AHEAD / spacing)
    ahead = max(round(horizon / step), 1)
    table = table.filter(end - table[time].to_numpy() < _MOST_HORIZONS * ahead * step)
    ages = np.round((end - table[time].to_numpy()) / step).astype(np.int64)
    steps, residuals = ages.max() - ages, scored(model, table)[0]
    pull, weight = residuals.pull(torch.zeros(len(table), 2, dtype=torch.float64)), residuals.weight.numpy()
    z = score_between(
        residuals.low, residuals.high, torch.from_numpy(model.draws("tie", table[ROW_KEY]))
    ).numpy()
    information = pull.information[:, 0].numpy()
    score = np.where(information == 1, z.clip(-2 * _ORDINARY, 2 * _ORDINARY), pull.score[:, 0].numpy())
    # What each row's level would have been, from half a horizon and from two horizons before it.
    lags = np.array([[(ahead + 1) // 2], [2 * ahead]])
    known, levels = np.zeros((2, len(table))), {}
    series = _series(model, settings, table)
    for column, groups, count in series:
        left = weight * (score - information * known[0])
        curves = _level_curves(groups, count, steps, left, weight * information, ahead)
        known += np.where(steps >= lags, curves[groups, (steps - lags).clip(min=0)], 0)
        levels[column] = tuple(curves[:, -1].tolist())
    variance, growth = 1.0, 0.0
    # Where most targets are one value, a change of spread would mostly change that value's chance.
    if profile.target.tied < 0.5:
        variance, growth = _spread(z - known, weight, ages / ahead, table[IS_HELD].to_numpy())
        slow = max(_slow_variance(z - known[0], weight, groups, ages // ahead) for _, groups, _ in series)
        unseen = slow * min(_HINDSIGHT / (span / (ahead * step)), _MOST_HINDSIGHT)
        variance, growth = variance + unseen, growth + unseen / 2
    recency = Recency(
        end=end,
        horizon=ahead * step,
        level=levels.pop("")[0],
        levels={column: own for column, own in levels.items() if any(own)},
        variance=variance,
        growth=growth,
    )
    return replace(model, recency=recency)


def _series(model: ForecastModel, settings: ModelConfig, table: pa.Table) -> list[tuple[str, Places, int]]:
    """All rows, and then the columns that may tell series apart: each row's group, and how many there are."""
    profile, cells = model.profile, Cells.of(model.profile, table)
    monotone = monotone_signs(profile.columns, settings)
    names = dict.fromkeys([*profile.columns.categorical_features, *few_categories(profile)])
    return [("", np.zeros(len(table), np.int64), 1)] + [
        (name, cells.groups(name).numpy(), len(Grouping(profile, name).labels))
        for name in [name for name in names if name not in monotone][:_MOST_COLUMNS]
    ]


def _level_curves(
    groups: Places, count: int, steps: Places, score: Floats, information: Floats, ahead: int
) -> Floats:
    """`[groups, steps]`: the level at each step, by the rule that best foretold the steps after it."""
    from scipy.signal import lfilter

    length = steps.max() + 1
    sums = np.stack([np.bincount(groups * length + steps, v, count * length) for v in (score, information)])
    sums = sums.reshape(2, count, length)
    # A trend that was fitted with hindsight makes errors turn round later, so only the first days can judge.
    totals, soon = sums.cumsum(2), max(ahead // 3, 1)
    later_score, later_information = totals[:, :, (np.arange(length) + soon).clip(max=length - 1)] - totals
    best, best_gain = np.zeros((count, length)), 0.0
    for half_life, calm in product(_HALF_LIVES, _CALM_ROWS):
        faded = lfilter([1.0], [1.0, -(0.5 ** (1 / (half_life * ahead)))], sums, axis=2)
        curves = faded[0] / (faded[1] + calm)
        hits, size = (curves * later_score).sum(0), (curves**2 * later_information).sum()
        # Steps within one horizon look at the same later rows, so the evidence is counted by horizon.
        by_horizon = np.bincount(np.arange(length) // ahead, hits)
        if hits.sum() > _LEAST_EVIDENCE * np.sqrt((by_horizon**2).sum()):
            trust = min(hits.sum() / size, 1.0)
            if (gain := trust * hits.sum() - trust**2 * size / 2) > best_gain:
                best, best_gain = trust * curves, gain
    return best


def _spread(errors: Floats, weight: Floats, ages: Floats, is_held: NDArray[np.bool_]) -> tuple[float, float]:
    """The variance of the latest `errors[0]`, and its growth in a horizon on the way to `errors[1]`."""
    squares = np.minimum(errors**2, _ORDINARY**2)
    held, trained = (weight * rows for rows in (is_held, ~is_held))
    if held.sum() and trained.sum():
        # A network errs less on the rows that it trained on.
        optimism = np.average(squares[0], weights=held) / np.average(squares[0], weights=trained)
        squares = squares * np.where(is_held, 1, max(optimism, 1))
    memory = max(_HORIZONS_FOR_SPREAD, np.sort(ages)[:_ROWS_FOR_SPREAD][-1])
    near, far = np.average(squares, 1, weight * np.exp(-ages / memory) + 1e-300)
    return max(float(near), 0.01), max(float(far - near), 0) / 1.5


def _slow_variance(errors: Floats, weight: Floats, groups: Places, stretches: Places) -> float:
    """The mean square of a series' mean error over one horizon."""
    cells = np.unique(groups * (stretches.max() + 1) + stretches, return_inverse=True)[1]
    sums, weights = (np.bincount(cells, own) for own in (weight * errors.clip(-_ORDINARY, _ORDINARY), weight))
    usable = (np.bincount(cells) >= _ROWS_IN_A_STRETCH) & (weights > 0)
    return float((sums[usable] ** 2 / weights[usable]).sum() / weight.sum())
