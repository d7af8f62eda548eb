"""Which columns of a file hold another model's forecasts, and of what kind those are."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_numbers
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.given import GivenForecasts
from lightning_ccf.forecaster.table.columns import choose_columns, target_column
from lightning_ccf.forecaster.table.outcomes import has_two_values, outcome_of_chance
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper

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


def given_rows(
    source: Source, config: TableConfig, labelled: bool, repairing: bool = False, coverage: float = COVERAGE
) -> tuple[GivenForecasts, FileRows, list[str]]:
    """The forecasts' columns, the file's typed rows, and a line for each guess that was made."""
    target = target_column(source, config, [], labelled)
    two_outcomes = labelled and has_two_values(source, target)
    given = find_forecasts(source, config, two_outcomes, coverage)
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


def find_forecasts(
    source: Source, config: TableConfig, two_outcomes: bool, coverage: float
) -> GivenForecasts:
    """A probability is taken if the target has `two_outcomes`, or if there is nothing else.

    `coverage` is that of an interval `lower` to `upper`, which its names do not tell.
    """
    names = _usable_columns(source, config)
    mean, deviation, chance = (
        next((names[n] for n in usual if n in names), None) for usual in (_MEANS, _DEVIATIONS, _CHANCES)
    )
    is_expected_count = chance == mean and config.exposure is not None
    if chance and two_outcomes and not (mean and deviation) and not is_expected_count:
        return GivenForecasts((chance,))
    if mean and deviation:
        return GivenForecasts((mean, deviation), r_column=names.get("r"))
    found = _quantile_columns(names)
    if plain := plain_columns(source, config):
        quantiles = dict(found) | {0.5: plain[1]}
        if len(quantiles) < 3 or _are_randomized(source, dict(found).get(0.5), plain[1]):
            ends = (round((1 + side * coverage) / 2, 10) for side in (-1, 0, 1))
            quantiles = dict(zip(ends, plain, strict=True))
        at = tuple(sorted(quantiles))
        return GivenForecasts(
            tuple(map(quantiles.__getitem__, at)), at, chance_column=names.get("probability")
        )
    levels = tuple(level for level, _ in found)
    pair = next(([names[end] for end in pair] for pair in _ENDS if names.keys() >= {*pair}), None)
    if pair and len(levels) < 2:
        outside = round((1 - coverage) / 2, 10)
        return GivenForecasts(tuple(pair), (outside, 1 - outside), alone="interval")
    alone = (*_MEANS_ALONE, *_RATES * (config.exposure is not None))
    if not levels and (mean := next((names[n] for n in alone if n in names), None)):
        return GivenForecasts((mean,), alone="means", per_unit_of=_per_unit_of(source, config, mean))
    if chance and not levels:
        return GivenForecasts((chance,))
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
    return GivenForecasts(tuple(name for _, name in found), levels, names.get("r"))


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


def _are_randomized(source: Source, middle: str | None, median: str) -> bool:
    """Whether the `q` columns are. The column of draws may have been left out."""
    has_draws = "r" in map(folded, source.columns)
    if has_draws or not middle:
        return has_draws
    sample = source.sample()
    quantile, plain = (to_numbers(sample[name], source)[0] for name in (middle, median))
    return not np.allclose(quantile, plain, atol=0, equal_nan=True)
