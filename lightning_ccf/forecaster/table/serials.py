"""Serial numbers. They tell where a row stood in its file, which says nothing about the rows to come."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.table.names import words_of
from lightning_ccf.forecaster.table.profile import Columns

_NUMBERING = "id no nr key idx serial seq sequence ref reference unnamed"
# These may also end the name of a quantity, such as `credit_line`, whose values are seldom evenly spread.
_MAYBE_NUMBERING, _UNEVEN = "num number code index counter row line record ticket invoice", 0.1
_MEASURES = """year yr date day week month quarter hour minute second time period step t x age price cost
amount value income salary revenue sales size area length height weight distance mileage dose rank
temperature temp depth pressure speed volume duration km mile unit quantity population"""
_LEAST_ROWS, _REPEATS, _ROWS_AN_ID = 20, 0.02, 5
# Only a few bands can show a trend in a small table, and only many can show a wave.
_BANDS, _ROWS_A_BAND, _BEYOND_CHANCE = (3, 20), 4, 1e-6


def find_serials(sample: pa.Table, columns: Columns, names: list[str]) -> list[str]:
    """Those of the features `names` that number the rows. One that could as well be a quantity is refused."""
    found = []
    for name in names:
        cells = sample[name].drop_null()
        if len(cells) < _LEAST_ROWS or name in columns.dates or name in columns.date_parts:
            continue
        distinct, words = pc.count_distinct(cells).as_py(), words_of(name)
        is_id = name in columns.numeric and "id" in (words[0], words[-1])
        if distinct < (max(len(cells) / _ROWS_AN_ID, _LEAST_ROWS) if is_id else (1 - _REPEATS) * len(cells)):
            continue
        if name in columns.categorical:
            # Whether a row has such a code at all may be worth learning.
            found += [name] * (len(cells) >= (1 - _REPEATS) * len(sample))
            continue
        values = cells.to_numpy()
        measures = {*words, *(word.removesuffix("s") for word in words)} & {*_MEASURES.split()}
        if (values % 1).any() or (words[-1] != "id" and measures):
            continue
        is_hinted = words[-1] in _MAYBE_NUMBERING.split()
        if is_id or words[-1] in _NUMBERING.split() or (is_hinted and _counts_up(values)):
            found.append(name)
        elif _counts_up(values) or (is_hinted and _is_even(values)):
            if _follows(sample[columns.target].filter(sample[name].is_valid()).to_numpy(), values):
                raise InputError(
                    f"Column {name!r} looks like a serial number, and yet the target changes along it. If it "
                    f"only numbers the rows, add it to data.ignore. If it is a real quantity, set "
                    f"data.legitimate={name}, or data.time={name} if it is their time."
                )
            found.append(name)
    return found


def _is_even(values: NDArray[np.float64]) -> bool:
    along = (np.sort(values) - values.min()) / np.ptp(values)
    return bool(np.abs(along - np.linspace(0, 1, len(values))).max() < _UNEVEN)


def _counts_up(values: NDArray[np.float64]) -> bool:
    """Measured values that often lie one step apart often tie as well. Serial numbers never do."""
    steps = np.diff(np.sort(values))
    neighbours = (steps == steps[steps > 0].min()).sum()
    return bool(neighbours >= _LEAST_ROWS - 1 and (steps == 0).sum() <= _REPEATS * neighbours)


def _follows(y: NDArray[np.float64], values: NDArray[np.float64]) -> bool:
    """An analysis of the variance of the target's ranks, over bands of the values."""
    from scipy.special import betainc

    ranks = (np.searchsorted(np.sort(y), y) + np.searchsorted(np.sort(y), y, "right")) / 2
    ranks = (ranks - ranks.mean())[values.argsort()]
    for count in {min(count, len(y) // _ROWS_A_BAND) for count in _BANDS}:
        between = sum(band.sum() ** 2 / len(band) for band in np.array_split(ranks, count))
        unexplained = max(1 - between / (np.square(ranks).sum() or 1), 0)
        if betainc((len(y) - count) / 2, (count - 1) / 2, unexplained) < _BEYOND_CHANCE:
            return True
    return False
