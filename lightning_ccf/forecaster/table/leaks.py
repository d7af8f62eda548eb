"""Columns that give the target away. A model would learn to copy them, and be useless on rows to come.

Each test asks for a match that is all but exact, which a strong feature with any noise does not give.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.table.keys import UNIT_KEY
from lightning_ccf.forecaster.table.names import words_of
from lightning_ccf.forecaster.table.profile import Columns

Floats = NDArray[np.float64]

# A match may have this share of the mismatches that chance would give, and chance must give this many.
_TOLERATED, _LEAST_MISMATCHES = 0.03, 7.0
# Among rows with equal values, one wrong row mismatches both neighbours.
_MISMATCHES_A_ROW = 2
_LEAST_ROWS, _ROWS_A_VALUE, _COMMON = 30, 10, 0.05
# Order is judged on this many rows, so that a large table tolerates no less noise than a small one.
_ORDERED_ROWS, _MANY_VALUES, _LEAST_STEPS, _DESCENTS, _ABUTTING = 300, 20, 4, 0.05, 5.0
# So few bands give few borders to judge by. Each needs rows on both sides, packed as closely as elsewhere.
_CUT_ROWS, _ROWS_A_SIDE, _SPACINGS_A_BORDER = 200, 10, 60
_CALENDAR = {"year", "yr", "quarter", "month", "week", "day", "period", "step", "t"}


def refuse_leaks(sample: pa.Table, columns: Columns, names: list[str]) -> None:
    if found := find_leaks(sample, columns, names):
        first, *more = leaks = columns.as_read(list(found))
        raise InputError(
            f"Column {first!r} gives the target {columns.target!r} away: {next(iter(found.values()))} in all "
            f"or nearly all rows.{f' So do: {listing(more)}.' * bool(more)} If it is not known before the "
            f"target is, add it to data.ignore. If it is, set data.legitimate={','.join(leaks[:30])}."
        )


def find_leaks(sample: pa.Table, columns: Columns, names: list[str]) -> dict[str, str]:
    """Those of the features `names` that give the target away, and how. `sample` is in random order."""
    # What is constant for a user would seem to determine a target that is so too.
    rows = np.sort(np.unique(sample[UNIT_KEY].to_numpy(), return_index=True)[1])
    sample = sample.take(rows) if len(rows) >= _LEAST_ROWS else sample
    y = sample[columns.target].to_numpy()
    values, counts = np.unique(y, return_counts=True)
    is_usual = (y == values[counts.argmax()]) & (counts.max() >= _COMMON * len(y))
    errors = [np.abs(y - sample[name].to_numpy()) for name in columns.carried]
    found = {}
    for name in names:
        is_number = name in columns.numeric
        cells = sample[name] if is_number else sample[name].combine_chunks().dictionary_encode().indices
        x = np.asarray(cells.to_numpy(zero_copy_only=False), np.float64)
        gaps = np.isnan(x).astype(np.float64)
        is_calendar = is_number and words_of(name)[-1] in _CALENDAR and _is_regular(x) and not _is_regular(y)
        if (name in columns.dates or is_calendar) and len(values) >= _MANY_VALUES:
            # A running total rises with its date, which is known beforehand all the same.
            x = gaps
        others = np.flatnonzero(~is_usual & ~np.isnan(x))[:_ORDERED_ROWS]
        forms = [(x, is_number), *[(gaps, False)] * bool(gaps.any())]
        if not is_number and (filled := x[gaps == 0].astype(np.int64)).size:
            # A word such as `none` may stand in for the gap, among remarks that seldom repeat.
            forms.append((1.0 * (x == np.bincount(filled).argmax()), False))
        if any(_determines(form, y, is_ordered) for form, is_ordered in forms):
            found[name] = "its value, or its being empty, tells the target"
        elif len(values) > 2 and any(_determines(form, 1.0 * is_usual, ordered) for form, ordered in forms):
            found[name] = f"it tells whether the target is {values[counts.argmax()]:g}"
        elif _keeps_order(x[others], y[others], is_number):
            found[name] = "it is in the same order as the target, or in the reverse"
        elif len(values) > 2 and _is_cut_from(x[:_ORDERED_ROWS], y[:_ORDERED_ROWS]):
            found[name] = "it tells the target's band"
        elif any(_equals(np.abs(x), error**power) for error in errors for power in (1, 2)):
            found[name] = "it holds the forecast's error"
    return found


def _equals(x: Floats, y: Floats) -> bool:
    """But for rounding."""
    return bool(np.abs(x - y).max() < _TOLERATED * y.std())


def _is_regular(x: Floats) -> bool:
    """Whether the values count up in equal steps, as years do and a copy of a measured target does not."""
    steps = np.diff(np.unique(x[~np.isnan(x)]))
    return bool(len(steps) and (steps == steps.min()).mean() > 0.8)


def _determines(x: Floats, y: Floats, is_number: bool) -> bool:
    """Whether rows with equal `x` have equal `y`, or sorting by `x` sorts `y`. A gap is a value too."""
    order = x.argsort(kind="stable")
    x, y, filled = np.nan_to_num(x[order], nan=np.inf), y[order], int((~np.isnan(x)).sum())
    for rows in {len(y), filled if 2 * filled >= len(y) else len(y)}:
        own, tied = y[:rows], x[1:rows] == x[: rows - 1]
        rising = np.sort(own)
        runs = np.diff(np.flatnonzero(np.r_[True, rising[1:] != rising[:-1], True]))
        chance = rows * (1 - np.square(runs / rows).sum())
        mismatches = [(own != way).sum() for way in (rising, rising[::-1])] if is_number else []
        if _ROWS_A_VALUE * (~tied).sum() < rows:
            mismatches.append((own[1:] != own[:-1])[tied].sum() / _MISMATCHES_A_ROW)
        is_telling = rows >= _LEAST_ROWS and chance >= _LEAST_MISMATCHES
        if is_telling and min(mismatches, default=rows) <= _TOLERATED * chance:
            return True
    return False


def _keeps_order(x: Floats, y: Floats, is_number: bool) -> bool:
    """Whether `x` is a monotone function of a `y` with many values, such as a rounded copy or its band."""
    if len(np.unique(y)) < _MANY_VALUES:
        return False
    if not is_number:
        _, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
        if _ROWS_A_VALUE * len(counts) > len(x):
            return False
        x = (np.bincount(codes, y) / counts)[codes]
    spacing = np.median(np.diff(np.unique(y)))
    for way in (x, -x):
        order = np.lexsort((y, way))
        steps = np.diff(y[order])[np.diff(way[order]) != 0]
        steps = steps[steps != 0]
        # Bands cut from the target abut. A feature with a large effect leaves gaps between its groups.
        if len(steps) >= _LEAST_STEPS and (steps < 0).mean() <= _DESCENTS:
            return bool(np.median(steps) <= _ABUTTING * spacing)
    return False


def _is_cut_from(x: Floats, y: Floats) -> bool:
    """Whether the few values of `x` are bands of `y` that abut, such as a flag for a price above a limit."""
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    counts, values = np.unique(x, return_counts=True)[1], np.unique(y)
    if len(y) < _CUT_ROWS or not 1 < len(counts) <= _LEAST_STEPS or counts.min() < _ROWS_A_SIDE:
        return False
    borders, y = np.flatnonzero(np.diff(x[y.argsort()])), np.sort(y)
    if len(borders) >= len(counts):
        return False
    spacing, gaps = np.median(np.diff(values)), y[borders + 1] - y[borders]
    spans = y[borders + _ROWS_A_SIDE] - y[borders + 1 - _ROWS_A_SIDE]
    widest = spacing * (_ABUTTING if len(values) >= _MANY_VALUES else 1.5)
    return bool(
        gaps.min() > 0 and np.median(gaps) <= widest and np.median(spans) <= _SPACINGS_A_BORDER * spacing
    )
