"""From a bounded sample of rows to a profile."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed, mix
from lightning_ccf.core.task import Engine
from lightning_ccf.data.features import common_categories
from lightning_ccf.forecaster.table.dates import without_strays
from lightning_ccf.forecaster.table.keys import ROW_KEY, SERVING_KEY, distinct_keys
from lightning_ccf.forecaster.table.profile import Columns, Numeric, Profile, Shape, Target
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.shape import (
    Bounds,
    describe_shape,
    fence_above_zero,
    find_fences,
    for_any_exposure,
)

TargetKind = Literal["auto", "continuous", "discrete"]

_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 4_000_000
_MOST_CATEGORIES, _LEAST_CATEGORY_ROWS = 4096, 3
_FEW_VALUES, _HEAVY_TIES = 30, 0.1
_PILE, _LEAST_PILE_ROWS = 0.01, 10


@dataclass
class TableSample:
    """The rows with the lowest hashes. Samples of parts merge into the sample of the whole."""

    table: pa.Table | None = None
    gaps: frozenset[str] = frozenset()
    # The least and the greatest target of all rows. The sample of a large table can miss a rare outcome.
    ends: tuple[float, ...] = ()

    def note_targets(self, y: ArrayLike) -> None:
        known = np.append(y, self.ends)
        self.ends = (float(known.min()), float(known.max())) if len(known) else ()

    def note_gaps(self, table: pa.Table) -> None:
        self.gaps |= {name for name in table.column_names if table[name].null_count}

    def add(self, table: pa.Table) -> None:
        table = table if self.table is None else pa.concat_tables([self.table, table])
        limit = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.num_columns))
        order = mix(derive_seed("sample"), table[ROW_KEY].to_numpy()).argsort()
        self.table = table.take(order[:limit])

    def merge(self, other: "TableSample") -> None:
        self.gaps |= other.gaps
        self.note_targets(other.ends)
        if other.table is not None:
            self.add(other.table)

    def share_with_shared_keys(self) -> float:
        assert self.table is not None
        counts = np.unique(self.table[SERVING_KEY].to_numpy(), return_counts=True)[1]
        return float(counts[counts > 1].sum() / counts.sum())

    def profile(self, columns: Columns, kind: TargetKind, bounds: Bounds = "none") -> Profile:
        table = self.table
        assert table is not None
        y, mean_weight = table[columns.target].to_numpy(), float(columns.weights(table).mean())
        if not mean_weight:
            raise InputError(f"Every weight in column {columns.weight!r} is 0. Check data.weight.")
        described = (np.append(y, np.setdiff1d(self.ends, y)), columns.target, kind)
        common = partial(
            common_categories,
            most=_MOST_CATEGORIES,
            least_rows=_LEAST_CATEGORY_ROWS,
            match_case=columns.match_case,
        )
        if columns.exposure:
            target = shaped_target(*described, bounds, is_exposed=True)
        else:
            target = describe_target(*described) if bounds == "none" else shaped_target(*described, bounds)
        exposures = columns.exposures(table)
        return Profile(
            columns=columns,
            target=target,
            exposures=Numeric.of(exposures[exposures > 0]) if columns.exposure else None,
            numeric={n: Numeric.of(table[n].to_numpy(), n in self.gaps) for n in columns.numeric},
            categories={name: common(table[name]) for name in columns.categorical},
            mean_weight=mean_weight,
            times=without_strays(table[columns.time].to_numpy()) if columns.follows_time else (0.0, 0.0),
        )


@dataclass(frozen=True)
class _Sampler:
    rows: FileRows
    lenient: bool

    def __call__(self, part: int) -> tuple[TableSample, int, Counter[str]]:
        sample, count, tally = TableSample(), 0, Counter[str]()
        for table in self.rows.read(part, [] if self.lenient else None, tally=tally):
            if ROW_KEY not in table.column_names:
                keys = distinct_keys(table[SERVING_KEY].to_numpy(), derive_seed(part, count))
                table = table.append_column(ROW_KEY, pa.array(keys))
            sample.note_gaps(table)
            sample.add(table)
            count += len(table)
        return sample, count, tally


def sample_of(rows: FileRows, engine: Engine, lenient: bool = False) -> tuple[TableSample, int, Counter[str]]:
    """One pass: a sample, the number of rows, and what `read` counts. `lenient` skips bad lines."""
    sample, count, tally = TableSample(), 0, Counter[str]()
    for own, own_count, own_tally in engine.map(_Sampler(rows, lenient), rows.parts, "Reading rows"):
        sample.merge(own)
        count, tally = count + own_count, tally + own_tally
    return sample, count, tally


def shaped_target(
    y: NDArray[np.float64], name: str, kind: TargetKind, bounds: Bounds, is_exposed: bool = False
) -> Target:
    """The target with its shape. Values beyond the fences have no part in its scale or its rounding."""
    fences = find_fences(y)
    # Under an exposure, 0 is an atom however rare it is.
    if not is_exposed and (low := fence_above_zero(y)):
        fences = low, fences[1]
    elif high := fence_above_zero(-y):
        fences = fences[0], -high
    target = describe_target(y[~Shape.outside(y, fences)], name, kind)
    passed = {end: None for end, fence in zip(("floor", "ceiling"), fences, strict=True) if fence is not None}
    target = target.model_copy(update=passed)
    shape = describe_shape(y, target, bounds, fences)
    if is_exposed and not target.yes_or_no:
        return target.model_copy(
            update={"shape": for_any_exposure(shape, bounds), "floor": 0.0, "ceiling": None}
        )
    return target.model_copy(update={"shape": shape})


def describe_target(y: NDArray[np.float64], name: str, kind: TargetKind) -> Target:
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        raise InputError(
            f"The target column {name!r} is constant: it is {values[0]:g} in every row that is learned "
            "from, so there is nothing to forecast. Name another column with data.target."
        )
    step, shares = _rounding(values), counts / len(y)
    if kind == "discrete" and step is None:
        raise InputError(
            f"data.target_kind is discrete, but the values of {name!r} are not evenly spaced. "
            "Round them, or set data.target_kind=continuous."
        )
    coarse = len(values) <= min(_FEW_VALUES, len(y) / 5) or (shares.max() >= _HEAVY_TIES and len(y) >= 100)
    discrete = kind == "discrete" or (kind == "auto" and step is not None and bool(coarse))
    piled = (shares >= _PILE) & (counts >= _LEAST_PILE_ROWS)
    return Target(
        values=Numeric.of(y),
        step=step,
        discrete=discrete,
        tied=float(shares.max()),
        floor=float(values[0]) if piled[0] or (discrete and values[0] == 0) else None,
        ceiling=float(values[-1]) if piled[-1] else None,
    )


def _rounding(values: NDArray[np.float64]) -> float | None:
    """The smallest gap between the sorted values, if all their gaps are multiples of it."""
    gaps = np.diff(values)
    # Values that passed through float32, or through arithmetic, miss their grid a little.
    gaps = gaps[gaps > 1e-9 * (values[-1] - values[0])]
    steps = gaps / gaps.min()
    near = steps < 100
    if near.mean() < 0.5 or np.abs(steps - steps.round())[near].max() > 0.02:
        return None
    return float(f"{gaps[near].sum() / steps[near].round().sum():.7g}")
