"""Another model's forecasts, from a file: means with or without a deviation, quantiles, or a probability."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_numbers
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.distributions.maps import Map, PiecewiseLinear, Standardise, chance_above
from lightning_ccf.forecaster.distributions.support import support_of
from lightning_ccf.forecaster.metrics.uniformity import calibration_error, chance_of_error
from lightning_ccf.forecaster.model import ForecastModel, Stated
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.columns import choose_columns, target_column
from lightning_ccf.forecaster.table.outcomes import has_two_values, outcome_of_chance
from lightning_ccf.forecaster.table.profile import Profile, as_matrix
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper, Where

_MEANS = ("mean", "mu", "loc", "predmean", "prediction", "pred", "ypred")
_MEANS_ALONE = (*_MEANS, "expected", "predicted", "forecast", "yhat")
_RATES = ("frequency", "purepremium", "rate")
_ENDS = [("lower", "upper"), ("lowerbound", "upperbound"), ("yhatlower", "yhatupper"), ("lo", "hi")]
# What else `lccf forecast` may write. None of it describes a group.
_OURS = re.compile(r"mean|approved|propensity|reference|(reason|share)_(\d+|others)")
# Exposures that differ by less than this, in their logs, cannot show whether means follow them.
_EVEN_EXPOSURES = 0.05
# Means that grow by this power of the exposure are totals. Others go by the sums, if those differ this much.
_IN_STEP, _TELLING_SUMS = 0.75, 0.25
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
# What `lccf forecast` writes whether or not it randomizes.
_PLAIN = ("lower", "median", "upper")
_MOST_REVERSED = 0.2
_TIE_GAP, _ROUNDING = 1e-12, 1e-15
_UNEVEN_DRAWS, _BEYOND_CHANCE = 0.01, 1e-6


@dataclass(frozen=True)
class GivenForecasts:
    """`names` is the mean and any deviation, the quantiles in the order of `levels`, or a probability."""

    names: tuple[str, ...]
    levels: tuple[float, ...] = ()
    r_column: str | None = None
    # For a probability: halfway from the target's value for no to that for yes.
    border: float = 0.5
    # Beside quantiles: the chance of a target above 0.
    chance_column: str | None = None
    alone: Literal["means", "interval"] | None = None
    # For means that are for each unit of exposure: the column of exposures.
    per_unit_of: str | None = None

    @property
    def is_probability(self) -> bool:
        return len(self.names) == 1 and not self.alone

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
        model = ForecastModel(profile, source, support_of(target, self.is_probability), seed)
        states: Stated = self.alone or ("quantiles" if self.levels else "distribution")
        return replace(
            model, r_column=self.r_column, levels=self.levels, chance_column=self.chance_column, states=states
        )

    @classmethod
    def find(
        cls, source: Source, config: TableConfig, two_outcomes: bool, coverage: float
    ) -> "GivenForecasts":
        """A probability is taken if the target has `two_outcomes`, or if there is nothing else.

        `coverage` is that of an interval `lower` to `upper`, which its names do not tell.
        """
        names = _usable_columns(source, config)
        mean, deviation, chance = (
            next((names[n] for n in usual if n in names), None) for usual in (_MEANS, _DEVIATIONS, _CHANCES)
        )
        is_expected_count = chance == mean and config.exposure is not None
        if chance and two_outcomes and not (mean and deviation) and not is_expected_count:
            return cls((chance,))
        if mean and deviation:
            return cls((mean, deviation), r_column=names.get("r"))
        found = _quantile_columns(names)
        if plain := plain_columns(source, config):
            quantiles = dict(found) | {0.5: plain[1]}
            if len(quantiles) < 3 or _are_randomized(source, dict(found).get(0.5), plain[1]):
                ends = (round((1 + side * coverage) / 2, 10) for side in (-1, 0, 1))
                quantiles = dict(zip(ends, plain, strict=True))
            at = tuple(sorted(quantiles))
            return cls(tuple(map(quantiles.__getitem__, at)), at, chance_column=names.get("probability"))
        levels = tuple(level for level, _ in found)
        pair = next(([names[end] for end in pair] for pair in _ENDS if names.keys() >= {*pair}), None)
        if pair and len(levels) < 2:
            outside = round((1 - coverage) / 2, 10)
            return cls(tuple(pair), (outside, 1 - outside), alone="interval")
        alone = (*_MEANS_ALONE, *_RATES * (config.exposure is not None))
        if not levels and (mean := next((names[n] for n in alone if n in names), None)):
            return cls((mean,), alone="means", per_unit_of=_per_unit_of(source, config, mean))
        if chance and not levels:
            return cls((chance,))
        if len(levels) < 2 or levels[0] <= 0 or len(set(levels)) < len(levels):
            raise InputError(
                "Forecasts need a column mean, with or without deviation; the columns lower and upper; two "
                "or more quantiles at distinct levels between 0 and 1, such as q0.05, q0.5 and q0.95; or, "
                f"for a target of yes or no, a column probability. {source.describe_columns()}"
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
        elif self.alone == "means":
            unit = f"each unit of {self.per_unit_of!r}" if self.per_unit_of else "the whole row"
            notes = [f"Column {self.names[0]!r} is read as the expected value for {unit}, with no spread"]
            notes[0] += " (name it `rate` or `expected` to say which)" * bool(self.per_unit_of)
        elif self.alone:
            coverage = self.levels[1] - self.levels[0]
            notes = [f"Columns {self.names[0]!r} and {self.names[1]!r} are read as a {coverage:.0%} interval"]
        elif self.levels:
            notes = [
                f"Forecasts are read from the quantiles {', '.join(self.names)}, at the levels "
                f"{', '.join(f'{level:g}' for level in self.levels)}"
            ]
            notes += [f"Column {self.chance_column!r} is read as the chance of a target above 0"] * bool(
                self.chance_column
            )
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

    def require_uniform_draws(self, sample: pa.Table) -> None:
        """The certificate's bound holds only if `r` is uniform."""
        if self.r_column:
            error = calibration_error(torch.tensor(sample[self.r_column].to_numpy()))
            if error > _UNEVEN_DRAWS and chance_of_error(error, len(sample)) < _BEYOND_CHANCE:
                raise InputError(
                    f"Column {self.r_column!r} is not spread evenly between 0 and 1, so it holds no "
                    f"independent draws. To audit without them, add data.ignore={self.r_column}."
                )

    def __call__(self, cells: Cells) -> Callable[[Tensor], Map]:
        values = torch.stack([cells[name] for name in self.names], 1)
        if self.alone == "means":
            # Only the centre of this stand-in is ever read.
            mean = values[:, 0] * (cells[self.per_unit_of] if self.per_unit_of else 1)
            return lambda r: Standardise(mean, torch.ones_like(mean))
        if self.is_probability:
            return lambda r: chance_above(self.border, values[:, 0])
        if not self.levels:
            return lambda r: Standardise(values[:, 0], values[:, 1])
        values = values.sort(1).values
        # Equal quantiles are an atom, which becomes a very steep stretch of the CDF.
        spread = values[:, -1:] - values[:, :1]
        gap = _TIE_GAP * spread.where(spread > 0, _TIE_GAP) + _ROUNDING * values[:, :1].abs()
        knots = values + gap * torch.arange(len(self.levels))
        return lambda r: PiecewiseLinear(knots, ndtri(values.new_tensor(self.levels)).expand_as(knots))

    def check(self, table: pa.Table, where: Where) -> Counter[str]:
        """Refuses what is no forecast, and counts the rows whose quantiles cross."""
        values = self._values(table)
        for name, part in ((self.r_column, "draw"), (self.chance_column, "chance")):
            if name and len(rows := np.flatnonzero(np.abs(table[name].to_numpy() - 0.5) > 0.5)):
                raise InputError(
                    f"Column {name!r} is not between 0 and 1 in {where(rows[0])}. "
                    f"If it is not the forecasts' {part}, list it in data.ignore."
                )
        if self.alone == "means":
            return Counter()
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
        return Counter({"whose quantiles cross, and were sorted": int(crossing.sum())})

    def _values(self, table: pa.Table) -> np.ndarray:
        return as_matrix([table[name].to_numpy() for name in self.names], len(table), np.float64)


def _per_unit_of(source: Source, config: TableConfig, name: str) -> str | None:
    """The column of exposures, if the means are rates. Their name, their growth or their sum tells."""
    if config.exposure is None or folded(name) == "expected":
        return None
    column, sample = source.column(config.exposure, "data.exposure"), source.sample()
    if folded(name) == "rate":
        return column
    target = target_column(source, config, [], labelled=False)
    mean, exposure, y = (to_numbers(sample[own or name], source)[0] for own in (name, column, target))
    usable = (mean > 0) & (exposure > 0) & ~np.isnan(y)
    mean, exposure, actual = mean[usable], exposure[usable], y[usable].sum()
    varies = usable.sum() > 2 and np.log(exposure).std() > _EVEN_EXPOSURES
    slope = np.polyfit(np.log(exposure), np.log(mean), 1)[0] if varies else 0.0
    as_rate, as_whole = np.abs(
        np.log((np.array([mean @ exposure, mean.sum()]) + 1e-12) / (abs(actual) + 1e-12))
    )
    if slope < _IN_STEP and (not varies or abs(as_rate - as_whole) > _TELLING_SUMS):
        return column if as_rate < as_whole else None
    return column if slope < 0.5 else None


def require_a_distribution(model: ForecastModel) -> None:
    if model.states in ("means", "interval"):
        raise InputError(
            f"These forecasts are {'means' if model.states == 'means' else 'intervals'} alone. To be "
            "randomized or recalibrated they need a deviation, or quantiles."
        )


def _usable_columns(source: Source, config: TableConfig) -> dict[str, str]:
    """By their folded names, but for quantiles: folding would make one name of `q0.5` and `q05`."""
    apart = {source.column(name, "data.ignore") for name in config.ignore}
    apart |= set() if config.target is None else {source.column(config.target, "data.target")}
    apart |= set() if config.exposure is None else {source.column(config.exposure, "data.exposure")}
    return {n if _QUANTILE.fullmatch(n) else folded(n): n for n in source.columns if n not in apart}


def _quantile_columns(names: Mapping[str, str]) -> list[tuple[float, str]]:
    matches = filter(None, map(_QUANTILE.fullmatch, names.values()))
    return sorted((float(match[1] or float(match[2]) / 100), match[0]) for match in matches)


def plain_columns(source: Source, config: TableConfig) -> tuple[str, ...]:
    """`lower`, `median` and `upper`, if the file has all three."""
    names = _usable_columns(source, config)
    return tuple(names[name] for name in _PLAIN) if names.keys() >= {*_PLAIN} else ()


def draws_column(source: Source, config: TableConfig) -> str | None:
    return _usable_columns(source, config).get("r")


def require_unrandomized(r_column: str | None) -> None:
    if r_column:
        raise InputError(
            f"These forecasts are randomized already. To dial them again, add data.ignore={r_column}."
        )


def _are_randomized(source: Source, middle: str | None, median: str) -> bool:
    """Whether the `q` columns are. The column of draws may have been left out."""
    has_draws = "r" in map(folded, source.columns)
    if has_draws or not middle:
        return has_draws
    sample = source.sample()
    quantile, plain = (to_numbers(sample[name], source)[0] for name in (middle, median))
    return not np.allclose(quantile, plain, atol=0, equal_nan=True)


def given_rows(
    source: Source, config: TableConfig, labelled: bool, repairing: bool = False, coverage: float = COVERAGE
) -> tuple[GivenForecasts, FileRows, list[str]]:
    """The forecasts' columns, the file's typed rows, and a line for each guess that was made."""
    target = target_column(source, config, [], labelled)
    two_outcomes = labelled and has_two_values(source, target)
    given = GivenForecasts.find(source, config, two_outcomes, coverage)
    if repairing or not labelled:
        # What comes out has a chance of its own, so this column is a feature like any other.
        given = replace(given, chance_column=None)
    if two_outcomes and given.is_probability:
        positive = outcome_of_chance(source, target, given.names[0], config.positive, repairing)
        config = config.model_copy(update={"positive": positive})
    read = [*given.names, *filter(None, [given.r_column, given.chance_column])]
    if plain := plain_columns(source, config):
        # The other columns of the same forecasts describe no group.
        names = _usable_columns(source, config)
        own = {*plain, *(name for _, name in _quantile_columns(names)), names.get("r")}
        own |= {name for name in names.values() if _OURS.fullmatch(name)}
        unread = [name for name in source.columns if name in own and name not in read]
        config = config.model_copy(update={"ignore": (*config.ignore, *unread)})
    columns, guesses = choose_columns(source, config, read, labelled)
    if given.levels and (mean := next((n for n in source.columns if folded(n) in _MEANS_ALONE), None)):
        guesses.append(
            f"Column {mean!r} is not tested as a mean. For that, give it without intervals or quantiles"
        )
    # A group may be defined by what was forecast for it, unless that gives away r.
    if not given.r_column:
        searched = given.names[len(given.levels) // 2 :][:1] if given.levels else given.names
        columns = columns.model_copy(update={"numeric": (*columns.numeric, *searched)})
    return given, FileRows(source, RowTyper(columns, labelled, check=given.check)), [*guesses, *given.notes]
