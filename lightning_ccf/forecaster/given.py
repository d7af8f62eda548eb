"""Another model's forecasts, from a file with a mean and a deviation, or with quantiles."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.source import Source
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.distributions.maps import Map, PiecewiseLinear, Standardise
from lightning_ccf.forecaster.metrics.uniformity import calibration_error, chance_of_error
from lightning_ccf.forecaster.table.columns import choose_columns
from lightning_ccf.forecaster.table.profile import as_matrix
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper, Where

_MEANS = ("mean", "mu", "loc", "predmean", "prediction", "pred", "ypred")
_DEVIATIONS = ("deviation", "std", "sd", "sigma", "stddev", "stdev", "scale", "predstd", "ystd")
# q0.05 and quantile_0.05 are fractions; q5, q05 and p95 are percentages.
_QUANTILE = re.compile(r"(?:q|p|quantile)[ _]?(?:(0?\.\d+)|(\d\d?(?:\.\d+)?))", re.IGNORECASE)
_TIE_GAP, _ROUNDING = 1e-7, 1e-15
_UNEVEN_DRAWS, _BEYOND_CHANCE = 0.01, 1e-6


@dataclass(frozen=True)
class GivenForecasts:
    """`names` is the mean and the deviation, or the quantiles in the order of their `levels`."""

    names: tuple[str, ...]
    levels: tuple[float, ...] = ()
    r_column: str | None = None

    @classmethod
    def find(cls, source: Source, config: TableConfig) -> "GivenForecasts":
        apart = {source.column(name, "data.ignore") for name in config.ignore}
        apart |= set() if config.target is None else {source.column(config.target, "data.target")}
        names = {folded(name): name for name in source.columns if name not in apart}
        mean, deviation = (
            next((names[n] for n in usual if n in names), None) for usual in (_MEANS, _DEVIATIONS)
        )
        if mean and deviation:
            return cls((mean, deviation), r_column=names.get("r"))
        matches = filter(None, (_QUANTILE.fullmatch(name) for name in source.columns if name not in apart))
        found = sorted((float(match[1] or float(match[2]) / 100), match[0]) for match in matches)
        levels = tuple(level for level, _ in found)
        if len(levels) < 2 or levels[0] <= 0 or len(set(levels)) < len(levels):
            raise InputError(
                "Forecasts need the columns mean and deviation, or two or more quantiles at distinct "
                f"levels between 0 and 1, such as q0.05, q0.5 and q0.95. {source.describe_columns()}"
            )
        if levels[-1] < 0.1 and not any("." in name for _, name in found):
            raise InputError(
                f"{', '.join(name for _, name in found)} could be quartiles, deciles or percentiles. "
                "Name each column by its level, such as q0.25."
            )
        return cls(tuple(name for _, name in found), levels, names.get("r"))

    @property
    def notes(self) -> list[str]:
        if self.levels:
            notes = [
                f"Forecasts are read from the quantiles {', '.join(self.names)}, at the levels "
                f"{', '.join(f'{level:g}' for level in self.levels)}. Between and beyond them "
                "the CDF is taken to be a Gaussian's, so few quantiles can misjudge a skewed forecast"
            ]
        else:
            notes = [
                f"Forecasts are read as Gaussians with mean {self.names[0]!r} and deviation {self.names[1]!r}"
            ]
        if self.r_column:
            notes.append(
                f"Column {self.r_column!r} is taken for the draws of randomized forecasts (if not, add it to "
                "data.ignore). The file has one draw a row, so the worst-group curve overstates their error"
            )
        return notes

    def require_unrandomized(self) -> None:
        if self.r_column:
            raise InputError(
                "These forecasts are randomized already. "
                f"To dial them again, add data.ignore={self.r_column}."
            )

    def require_uniform_draws(self, sample: pa.Table) -> None:
        """The certificate's bound holds only if `r` is uniform."""
        if self.r_column:
            error = calibration_error(torch.tensor(sample[self.r_column].to_numpy()))
            if error > _UNEVEN_DRAWS and chance_of_error(error, len(sample)) < _BEYOND_CHANCE:
                raise InputError(
                    f"Column {self.r_column!r} is not spread evenly between 0 and 1, so it holds no "
                    f"independent draws. To audit without them, add data.ignore={self.r_column}."
                )

    def __call__(self, table: pa.Table) -> Callable[[Tensor], Map]:
        values = torch.from_numpy(self._values(table))
        if not self.levels:
            return lambda r: Standardise(values[:, 0], values[:, 1])
        # Equal quantiles are an atom, which becomes a very steep stretch of the CDF.
        gap = _TIE_GAP * (values[:, -1:] - values[:, :1]) + _ROUNDING * values[:, :1].abs()
        knots = values + gap * torch.arange(len(self.levels))
        return lambda r: PiecewiseLinear(knots, ndtri(values.new_tensor(self.levels)).expand_as(knots))

    def check(self, table: pa.Table, where: Where) -> None:
        values = self._values(table)
        if self.r_column and len(rows := np.flatnonzero(np.abs(table[self.r_column].to_numpy() - 0.5) > 0.5)):
            raise InputError(
                f"Column {self.r_column!r} is not between 0 and 1 in {where(rows[0])}. "
                "If it is not the forecasts' draw, list it in data.ignore."
            )
        if not self.levels:
            if len(rows := np.flatnonzero(values[:, 1] <= 0)):
                raise InputError(
                    f"Column {self.names[1]!r} is {values[rows[0], 1]:g} in {where(rows[0])}. "
                    "A deviation must be positive."
                )
            return
        if len(crossings := np.argwhere(np.diff(values) < 0)):
            row, left = crossings[0]
            raise InputError(
                f"Quantiles cross in {where(row)}: column {self.names[left + 1]!r} "
                f"({values[row, left + 1]:g}) is below {self.names[left]!r} ({values[row, left]:g}). "
                "Sort each row's quantiles."
            )
        if len(rows := np.flatnonzero(values[:, -1] == values[:, 0])):
            raise InputError(
                f"Columns {self.names[0]!r} to {self.names[-1]!r} are all equal in {where(rows[0])}. "
                "A forecast needs some spread."
            )

    def _values(self, table: pa.Table) -> np.ndarray:
        return as_matrix([table[name].to_numpy() for name in self.names], len(table), np.float64)


def given_rows(
    source: Source, config: TableConfig, labelled: bool
) -> tuple[GivenForecasts, FileRows, list[str]]:
    """The forecasts' columns, the file's typed rows, and a line for each guess that was made."""
    given = GivenForecasts.find(source, config)
    columns, guesses = choose_columns(
        source, config, [*given.names, *filter(None, [given.r_column])], labelled
    )
    # A group may be defined by what was forecast for it, unless that gives away r.
    if not given.r_column:
        searched = given.names[len(given.levels) // 2 :][:1] if given.levels else given.names
        columns = columns.model_copy(update={"numeric": (*columns.numeric, *searched)})
    return given, FileRows(source, RowTyper(columns, labelled, check=given.check)), [*guesses, *given.notes]
