"""A column's values as groups of rows, and all columns as numbers that a search for groups can split."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import USUAL_NAMES, folded, listing
from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.table.dates import date_text
from lightning_ccf.forecaster.table.profile import Columns, Profile

MOST_SEARCHED = 200
_CATEGORIES_SEARCHED = 16
_MOST_NAMED = 32
_OF_PEOPLE = frozenset().union(*USUAL_NAMES["user"], {"email", "emailaddress", "name", "fullname"})


def group_column(columns: Columns, name: str, key: str) -> str:
    known = [*columns.numeric, *columns.categorical]
    matches = [name] if name in known else [column for column in known if folded(column) == folded(name)]
    if len(matches) != 1:
        raise InputError(
            f"{key} names {name!r}, which is no feature or hidden column. These are: {listing(known)}."
        )
    return matches[0]


def monotone_signs(columns: Columns, settings: ModelConfig) -> dict[str, int]:
    """For each column in `forecaster.monotone`: 1 if the forecast rises with it, and -1 if it falls."""
    signs: dict[str, int] = {}
    grouped = [*settings.repair_groups, *[str(settings.group)] * (settings.recalibration == "group")]
    for given, _, way in (entry.rpartition(":") for entry in settings.monotone):
        name = group_column(columns, given, "forecaster.monotone")
        causes = {
            "holds categories, which have no order. Recode them as numbers": name in columns.categorical,
            "is hidden from the model. Take it out of one of the two keys": name in columns.hidden,
            "is a time. Leave it out": name in (*columns.dates, *columns.date_parts, columns.time),
            "is listed twice": name in signs,
            "also has its groups corrected one by one, which could break their order. Take it out of "
            "forecaster.repair_groups and forecaster.group": folded(name) in map(folded, grouped),
        }
        if cause := next((cause for cause, holds in causes.items() if holds), None):
            raise InputError(f"forecaster.monotone names {name!r}, which {cause}.")
        signs[name] = 1 if way == "up" else -1
    return signs


def naming_people(profile: Profile) -> list[str]:
    """Columns of many values that go by a usual name for a person. A report shows none of those values."""
    many = [name for name, values in profile.categories.items() if len(values) > _CATEGORIES_SEARCHED]
    many += [name for name, column in profile.numeric.items() if not column.levels]
    return [name for name in many if folded(name) in _OF_PEOPLE]


def few_categories(profile: Profile) -> list[str]:
    """The first features whose categories, or whole-number codes, are few enough to be looked at singly."""
    columns = profile.columns
    names = [
        n for n in columns.categorical_features if 1 < len(profile.categories[n]) <= _CATEGORIES_SEARCHED
    ]
    # Later rows have other times, and forecasts are no codes.
    apart = {columns.time, *columns.dates, *columns.date_parts, *columns.carried}
    for name in columns.numeric_features:
        levels = profile.numeric[name].levels
        if len(levels) > 1 and all(level.is_integer() for level in levels) and name not in apart:
            names.append(name)
    return names[:_MOST_NAMED]


@dataclass(frozen=True)
class Grouping:
    """A group for each category or each of a few numbers; for many numbers, the four quartiles."""

    profile: Profile
    column: str

    @classmethod
    def named(cls, profile: Profile, column: str, key: str) -> "Grouping":
        return cls(profile, group_column(profile.columns, column, key))

    @property
    def edges(self) -> list[float]:
        column = self.profile.numeric[self.column]
        return sorted({column.quantile(level) for level in (0.25, 0.5, 0.75)})

    @property
    def labels(self) -> list[str]:
        if self.column in self.profile.categories:
            names = list(self.profile.categories[self.column])
        elif levels := self.profile.numeric[self.column].levels:
            names = [f"{level:.10g}" for level in levels]
        else:
            is_date = self.column in self.profile.columns.dates
            edges = [date_text(edge) if is_date else f"{edge:.6g}" for edge in self.edges]
            between = [f"over {low}, up to {high}" for low, high in pairwise(edges)]
            names = [f"up to {edges[0]}", *between, f"over {edges[-1]}"]
        return ["(rare values)", "(missing)", *names]


class SearchedColumns:
    """Numeric columns as they are, and a flag for each common category. Hidden columns come first."""

    def __init__(self, profile: Profile, leave_out: Collection[str] = ()) -> None:
        self._profile = profile
        found: list[tuple[str, int | None]] = [(name, None) for name in profile.numeric]
        for name, values in profile.categories.items():
            found += [(name, index) for index in range(min(len(values), _CATEGORIES_SEARCHED))]
        found = [entry for entry in found if entry[0] not in leave_out]
        found.sort(key=lambda entry: entry[0] not in profile.columns.hidden)
        # Each is a column, and for a flag the place of its category.
        self.entries = found[:MOST_SEARCHED]
        self.left_out = len(found) - len(self.entries)
        self.medians = np.array([self._median(name, index) for name, index in self.entries], np.float32)

    def __len__(self) -> int:
        return len(self.entries)

    def _median(self, name: str, index: int | None) -> float:
        if index is not None:
            return 0.5
        column = self._profile.numeric[name]
        # Nothing lies above a median that is also the largest value.
        median = column.median
        if median == column.quantiles[-1]:
            median = max((value for value in column.quantiles if value < median), default=median)
        return float(column.standardise(median))

    def describe(self, feature: int, above: bool, threshold: float, with_missing: bool) -> str:
        name, index = self.entries[feature]
        if index is not None:
            return f"{name} {'is' if above else 'is not'} {self._profile.categories[name][index]}"
        column = self._profile.numeric[name]
        if threshold == np.inf:
            return f"{name} {'is' if above else 'is not'} missing"
        border = column.median + threshold * column.scale
        value = date_text(border) if name in self._profile.columns.dates else _short(border, column.scale)
        words = f"{name} {'>' if above else '<='} {value}"
        return f"({words} or missing)" if with_missing and column.gaps else words


def _short(value: float, scale: float) -> str:
    """To about a thousandth of the column's spread."""
    return f"{round(value, 3 - int(np.floor(np.log10(scale)))) + 0.0:.12g}"
