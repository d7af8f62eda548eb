"""Another model's forecasts, from a file: a mean and a deviation, quantiles, or a probability."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import caseless
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_ids
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.distributions.maps import Map, PiecewiseLinear, Standardise, chance_above
from lightning_ccf.forecaster.distributions.support import support_of
from lightning_ccf.forecaster.metrics.uniformity import calibration_error, chance_of_error
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.columns import choose_columns, target_column
from lightning_ccf.forecaster.table.profile import Profile, as_matrix
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper, Where

_MEANS = ("mean", "mu", "loc", "predmean", "prediction", "pred", "ypred")
_DEVIATIONS = ("deviation", "std", "sd", "sigma", "stddev", "stdev", "scale", "predstd", "ystd")
# q0.05 and quantile_0.05 are fractions; q5, q05 and p95 are percentages.
_QUANTILE = re.compile(r"(?:q|p|quantile)[ _]?(?:(0?\.\d+)|(\d\d?(?:\.\d+)?))", re.IGNORECASE)
_CHANCES = (
    "probability",
    "prob",
    "proba",
    "p",
    "pd",
    "yprob",
    "yproba",
    "predprob",
    "prediction",
    "pred",
    "ypred",
    "score",
)
_MOST_REVERSED = 0.2
_TIE_GAP, _ROUNDING = 1e-7, 1e-15
_UNEVEN_DRAWS, _BEYOND_CHANCE = 0.01, 1e-6


@dataclass(frozen=True)
class GivenForecasts:
    """`names` is the mean and the deviation, the quantiles in the order of `levels`, or a probability."""

    names: tuple[str, ...]
    levels: tuple[float, ...] = ()
    r_column: str | None = None
    # For a probability: halfway from the target's value for no to that for yes.
    border: float = 0.5

    @property
    def is_probability(self) -> bool:
        return len(self.names) == 1

    def model(self, profile: Profile, seed: int) -> ForecastModel:
        target, source = profile.target, self
        if self.is_probability:
            if not target.yes_or_no:
                raise InputError(
                    f"Column {self.names[0]!r} holds a chance of yes, but the target "
                    f"{profile.columns.target!r} has more than two values. Give a mean and a deviation, or "
                    "quantiles."
                )
            source = replace(self, border=sum(target.values.levels) / 2)
        return ForecastModel(
            profile, source, support_of(target, self.is_probability), seed, r_column=self.r_column
        )

    @classmethod
    def find(cls, source: Source, config: TableConfig, two_outcomes: bool) -> "GivenForecasts":
        """A probability is taken if the target has `two_outcomes`, or if there is nothing else."""
        apart = {source.column(name, "data.ignore") for name in config.ignore}
        apart |= set() if config.target is None else {source.column(config.target, "data.target")}
        names = {folded(name): name for name in source.columns if name not in apart}
        mean, deviation, chance = (
            next((names[n] for n in usual if n in names), None) for usual in (_MEANS, _DEVIATIONS, _CHANCES)
        )
        if chance and two_outcomes and not (mean and deviation):
            return cls((chance,))
        if mean and deviation:
            return cls((mean, deviation), r_column=names.get("r"))
        matches = filter(None, (_QUANTILE.fullmatch(name) for name in source.columns if name not in apart))
        found = sorted((float(match[1] or float(match[2]) / 100), match[0]) for match in matches)
        levels = tuple(level for level, _ in found)
        if chance and not levels and chance != mean:
            return cls((chance,))
        if len(levels) < 2 or levels[0] <= 0 or len(set(levels)) < len(levels):
            raise InputError(
                "Forecasts need the columns mean and deviation, or two or more quantiles at distinct "
                f"levels between 0 and 1, such as q0.05, q0.5 and q0.95; or, for a target of yes or no, a "
                f"column probability. {source.describe_columns()}"
            )
        if levels[-1] < 0.1 and not any("." in name for _, name in found):
            raise InputError(
                f"{', '.join(name for _, name in found)} could be quartiles, deciles or percentiles. "
                "Name each column by its level, such as q0.25."
            )
        return cls(tuple(name for _, name in found), levels, names.get("r"))

    @property
    def notes(self) -> list[str]:
        if self.is_probability:
            notes = [f"Column {self.names[0]!r} is read as the chance of yes"]
        elif self.levels:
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
                "data.ignore). The file has one draw a row, so the worst-group curve overstates their error, "
                "and its noise can hide a biased group: audit the plain forecasts too"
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
        if self.is_probability:
            return lambda r: chance_above(self.border, values[:, 0])
        if not self.levels:
            return lambda r: Standardise(values[:, 0], values[:, 1])
        values = values.sort(1).values
        # Equal quantiles are an atom, which becomes a very steep stretch of the CDF.
        gap = _TIE_GAP * (values[:, -1:] - values[:, :1]) + _ROUNDING * values[:, :1].abs()
        knots = values + gap * torch.arange(len(self.levels))
        return lambda r: PiecewiseLinear(knots, ndtri(values.new_tensor(self.levels)).expand_as(knots))

    def check(self, table: pa.Table, where: Where) -> Counter[str]:
        """Refuses what is no forecast, and counts the rows whose quantiles cross."""
        values = self._values(table)
        if self.r_column and len(rows := np.flatnonzero(np.abs(table[self.r_column].to_numpy() - 0.5) > 0.5)):
            raise InputError(
                f"Column {self.r_column!r} is not between 0 and 1 in {where(rows[0])}. "
                "If it is not the forecasts' draw, list it in data.ignore."
            )
        if not self.levels:
            wrong = np.abs(values[:, 0] - 0.5) > 0.5 if self.is_probability else values[:, 1] <= 0
            if len(rows := np.flatnonzero(wrong)):
                rule = (
                    "probability must lie between 0 and 1"
                    if self.is_probability
                    else "deviation must be positive"
                )
                raise InputError(
                    f"Column {self.names[-1]!r} is {values[rows[0], -1]:g} in {where(rows[0])}. A {rule}."
                )
            return Counter()
        crossing, reversed_ = (np.diff(values) < 0).any(1), np.flatnonzero(values[:, -1] < values[:, 0])
        if len(reversed_) > max(len(values) * _MOST_REVERSED, 3):
            raise InputError(
                f"Quantiles cross in {where(reversed_[0])} and many others: column {self.names[-1]!r} is "
                f"below {self.names[0]!r}. Check that each column is named for its level."
            )
        values = np.sort(values, 1)
        if len(rows := np.flatnonzero(values[:, -1] == values[:, 0])):
            raise InputError(
                f"Columns {self.names[0]!r} to {self.names[-1]!r} are all equal in {where(rows[0])}. "
                "A forecast needs some spread."
            )
        return Counter({"whose quantiles cross, and were sorted": int(crossing.sum())})

    def _values(self, table: pa.Table) -> np.ndarray:
        return as_matrix([table[name].to_numpy() for name in self.names], len(table), np.float64)


def given_rows(
    source: Source, config: TableConfig, labelled: bool
) -> tuple[GivenForecasts, FileRows, list[str]]:
    """The forecasts' columns, the file's typed rows, and a line for each guess that was made."""
    two_outcomes = False
    if labelled:
        outcomes = source.sample()[target_column(source, config, [], labelled)]
        two_outcomes = len(pc.unique(caseless(to_ids(outcomes)).drop_null())) <= 2
    given = GivenForecasts.find(source, config, two_outcomes)
    columns, guesses = choose_columns(
        source, config, [*given.names, *filter(None, [given.r_column])], labelled
    )
    # A group may be defined by what was forecast for it, unless that gives away r.
    if not given.r_column:
        searched = given.names[len(given.levels) // 2 :][:1] if given.levels else given.names
        columns = columns.model_copy(update={"numeric": (*columns.numeric, *searched)})
    return given, FileRows(source, RowTyper(columns, labelled, check=given.check)), [*guesses, *given.notes]
