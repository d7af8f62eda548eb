"""What is learned about a table's columns from its training rows. Prepared data and saved models hold it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from lightning_ccf.data.features import caseless, category_places
from lightning_ccf.forecaster.table.bulk import joined, numbers_of

QUANTILE_LEVELS = np.linspace(0, 1, 65)
_MOST_LEVELS = 16
FARTHEST = 1e6
_FEW_ROWS = 64
_STRAY, _CLEAR_OF_ZERO = 30, 10
MANY_ZEROS = 1 / 16
# An outcome with less than this share is rare. With this many rows, half of its chance is its base rate.
_RARE, _PRIOR_ROWS = 0.05, 6


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class DateColumn(Stored):
    """It is held as days since 1970, and each of its `parts` becomes a numeric column too."""

    day_first: bool | None
    parts: tuple[str, ...]
    # The zone whose clocks count. None if the training times named none, or several, which count in UTC.
    zone: str | None = "UTC"
    mixes_zones: bool = False


class Columns(Stored):
    """Each column's part. `hidden` names those of `numeric` and `categorical` that only the audit sees."""

    target: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    # The columns that together name a row; none, if its features must do.
    id: tuple[str, ...] = ()
    user: str | None = None
    # Numbers that are read along but are no features: another model's forecasts.
    carried: tuple[str, ...] = ()
    # The words for no and yes, which are held as 0 and 1.
    outcomes: tuple[str, str] | None = None
    dates: dict[str, DateColumn] = {}
    time: str | None = None
    # Whether the rows to be forecast come after those that are learned.
    follows_time: bool = False
    weight: str | None = None
    exposure: str | None = None
    match_case: bool = True

    @property
    def date_parts(self) -> dict[str, tuple[str, str]]:
        """For each column that is made from a date, the date's column and the part."""
        return {f"{name} ({part})": (name, part) for name, date in self.dates.items() for part in date.parts}

    def as_read(self, names: Sequence[str]) -> list[str]:
        """The input's columns from which these are made."""
        parts = self.date_parts
        return list(dict.fromkeys(parts[name][0] if name in parts else name for name in names))

    def weights(self, table: pa.Table) -> NDArray[np.float64]:
        weighted = self.weight in table.column_names
        return np.array(table[self.weight].to_numpy()) if weighted else np.ones(len(table))

    def exposures(self, table: pa.Table) -> NDArray[np.float64]:
        return np.array(table[self.exposure].to_numpy()) if self.exposure else np.ones(len(table))

    @property
    def numeric_features(self) -> list[str]:
        return [name for name in self.numeric if name not in self.hidden]

    @property
    def categorical_features(self) -> list[str]:
        return [name for name in self.categorical if name not in self.hidden]

    @property
    def features(self) -> list[str]:
        return self.numeric_features + self.categorical_features


class Numeric(Stored):
    """`levels` lists the values if there are few. `gaps` says whether any row at all lacks one.

    `knots` are the quantiles when no single value counts for much, so a column that is mostly 0 keeps the
    detail of its other values.
    """

    quantiles: tuple[float, ...]
    deviation: float
    levels: tuple[float, ...] = ()
    gaps: bool = False
    knots: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: NDArray[np.float64], gaps: bool = False) -> "Numeric":
        values = values[~np.isnan(values)]
        if not len(values):
            values = np.zeros(1)
        levels, counts = np.unique(values, return_counts=True)
        for _ in range(8):
            counts = np.minimum(counts, max(counts.sum() // 32, 1))
        return cls(
            quantiles=tuple(np.quantile(values, QUANTILE_LEVELS, method="lower").tolist()),
            deviation=float(values.std()) if len(levels) > 1 else 0.0,
            levels=tuple(levels.tolist()) if len(levels) <= _MOST_LEVELS else (),
            gaps=gaps,
            knots=tuple(np.quantile(levels.repeat(counts), QUANTILE_LEVELS, method="lower").tolist()),
        )

    def quantile(self, level: float) -> float:
        return float(np.interp(level, QUANTILE_LEVELS, self.quantiles))

    @cached_property
    def median(self) -> float:
        return self.quantile(0.5)

    @cached_property
    def scale(self) -> float:
        """A Gaussian's deviation, but not moved by outliers."""
        return (self.quantile(0.84) - self.quantile(0.16)) / 2 or self.deviation or 1.0

    @cached_property
    def familiar(self) -> tuple[float, float]:
        """The range, with each end twice as far from the median, and at least a spread further out."""
        least, most, spread = self.quantiles[0], self.quantiles[-1], self.scale * bool(self.deviation)
        down, up = self.median - least, most - self.median
        if self.knots and not self.levels:
            # One stray value in training must not make all that lies short of it familiar.
            down = min(down, _STRAY * max(self.median - self.knots[1], spread))
            up = min(up, _STRAY * max(self.knots[-2] - self.median, spread))
        low, high = self.median - down - max(down, spread), self.median + up + max(up, spread)
        # Among incomes, -999 is near the least by its distance, and yet no income.
        return max(low, 0.0) if _CLEAR_OF_ZERO * least > self.quantile(MANY_ZEROS) > 0 else low, high

    def standardise(self, values: Any) -> Any:
        return (values - self.median) / self.scale


Limits = tuple[float | None, float | None]


class FarGroup(Stored):
    """Targets beyond a fence. `centre` and `deviation` are on the scale of `Shape.squeezed`."""

    share: float
    centre: float
    deviation: float


class Shape(Stored):
    """In each pair of limits, None is no limit."""

    # Single values that hold a share of the rows, such as a loss of 0.
    atoms: tuple[float, ...]
    atom_shares: tuple[float, ...]
    # The targets that are neither atoms nor beyond the fences.
    rest: Numeric
    # What the target cannot pass. The mass that a model puts beyond a bound lies on it.
    bounds: Limits
    # What no randomized quantile passes, however far the dial moves its level.
    reach: Limits
    # The same for plain quantiles.
    plain_reach: Limits
    # A wide gap parts the targets beyond these from the rest. They set no scale, and form the `far` groups.
    fences: Limits
    far: tuple[FarGroup, ...] = ()
    # How many rows all this was found from. Without it, a rare outcome's chance has no floor.
    rows: int | None = None

    def least_chance(self, share: float) -> float:
        """The floor under a rare outcome's chance. The fewer its rows, the less can features rule it out."""
        if self.rows is None or share >= _RARE:
            return 0.0
        return share * _PRIOR_ROWS / (_PRIOR_ROWS + share * self.rows)

    @property
    def standard_fences(self) -> tuple[float, float]:
        low, high = map(self.rest.standardise, finite_or_not(self.fences))
        return low, high

    def squeezed(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """Standardised targets, which grow as a logarithm beyond the fences. `LogBeyond` is the same map."""
        y = self.rest.standardise(y)
        inside = y.clip(*self.standard_fences)
        return inside * (1 + np.log(np.divide(y, inside, out=np.ones_like(y), where=y != inside)))

    @staticmethod
    def outside(y: NDArray[np.float64], limits: Limits) -> NDArray[np.bool_]:
        low, high = finite_or_not(limits)
        return (y < low) | (y > high)


def finite_or_not(limits: Limits) -> tuple[float, float]:
    return -np.inf if limits[0] is None else limits[0], np.inf if limits[1] is None else limits[1]


class Target(Stored):
    values: Numeric
    # The rounding that all values share, if they do.
    step: float | None
    discrete: bool
    # The share of rows that hold the commonest value.
    tied: float
    # The ends of the target's scale, if rows pile up there: no stars above 5, no claim below 0.
    floor: float | None = None
    ceiling: float | None = None
    # None where no limits apply, as with `data.bounds=none`, unless an ensemble needs it.
    shape: Shape | None = None

    @property
    def yes_or_no(self) -> bool:
        return self.discrete and len(self.values.levels) == 2 and not (self.shape and self.shape.far)

    @property
    def is_count(self) -> bool:
        return (
            self.discrete and self.step == 1 and self.values.quantiles[0] >= 0 and self.values.median % 1 == 0
        )

    @property
    def event_above(self) -> float | None:
        """If the target answers a question of yes or no, such as "is there a loss?": the value for no."""
        if self.yes_or_no:
            return self.values.levels[0]
        shape = self.shape
        return 0.0 if shape and shape.bounds[0] == 0 and self.values.quantile(MANY_ZEROS) == 0 else None


class Profile(Stored):
    columns: Columns
    target: Target
    numeric: dict[str, Numeric]
    # For each categorical column, its commonest values first.
    categories: dict[str, tuple[str, ...]]
    mean_weight: float = 1.0
    # Of the exposures above 0.
    exposures: Numeric | None = None
    # The first and the last time, without any stray ones. Only where the rows follow a time.
    times: tuple[float, float] = (0.0, 0.0)

    @property
    def trend_column(self) -> str | None:
        """The feature along which the network follows a trend."""
        time = self.columns.time
        return time if self.times[0] < self.times[1] and time not in self.columns.hidden else None

    @property
    def slow_columns(self) -> list[str]:
        """The trend's column and its month. Rows that are held out cannot show their effect on later ones."""
        time = self.trend_column
        return (
            [time, *(n for n, of in self.columns.date_parts.items() if of == (time, "month"))] if time else []
        )

    @property
    def event_words(self) -> str:
        """The event whose chance is `probability`; empty if there is none."""
        name, outcomes = self.columns.target, self.columns.outcomes
        if self.target.yes_or_no:
            return f"{name} is {outcomes[1] if outcomes else format(self.target.values.levels[1], 'g')}"
        return "" if self.target.event_above is None else f"{name} is above 0"

    def learning_weights(self, table: pa.Table) -> NDArray[np.float64]:
        """Each row's weight over the usual one."""
        return self.columns.weights(table) / self.mean_weight

    def codes(self, table: pa.Table, name: str) -> NDArray[np.int64]:
        """0 for a rare or unseen value, 1 for a missing one, and then the categories."""
        column = table[name]
        place = category_places(column, self.categories[name], self.columns.match_case)
        return np.where(column.is_null().to_numpy(), 1, np.where(place < 0, 0, place + 2))

    @cached_property
    def _code_books(self) -> dict[str, dict[str | None, int]]:
        """By column, the code of each category in the form in which it is matched."""
        texts = pa.array([text for known in self.categories.values() for text in known], pa.string())
        forms = iter((texts if self.columns.match_case else caseless(texts)).to_pylist())
        return {
            name: {None: 1, **{next(forms): at + 2 for at in range(len(known))}}
            for name, known in self.categories.items()
        }

    def all_codes(self, table: pa.Table, names: Sequence[str]) -> NDArray[np.int64]:
        """`[rows, columns]`. For a few rows, Python's look-ups beat a call of Arrow for each column."""
        rows = len(table)
        if rows > _FEW_ROWS or not rows:
            return as_matrix([self.codes(table, name) for name in names], rows, np.int64)
        codes, books = {}, self._code_books
        for own, cells in joined(dict(zip(names, table.select(names).columns, strict=True))):
            forms = (cells if self.columns.match_case else caseless(cells)).to_pylist()
            for at, name in enumerate(own):
                codes[name] = [books[name].get(form, 0) for form in forms[at * rows : (at + 1) * rows]]
        return np.array([codes[name] for name in names], np.int64).reshape(-1, rows).T.copy()

    def unseen(self, table: pa.Table) -> dict[str, NDArray[np.bool_]]:
        """Flags for categories that are new or were rare, and for far numbers, in the columns with any."""
        present, parts = set(table.column_names), self.columns.date_parts
        labels = [name for name, known in self.categories.items() if known and name in present]
        numbers = [n for n in self.columns.numeric_features if n in self.numeric and n not in parts]
        lows, highs = np.reshape([self.numeric[name].familiar for name in numbers], (-1, 2)).T
        values, names = numbers_of(table, numbers), labels + numbers
        flags = np.hstack([self.all_codes(table, labels) == 0, (values < lows) | (values > highs)])
        return {names[at]: flags[:, at] for at in np.flatnonzero(flags.any(0))}

    @cached_property
    def input_scales(self) -> tuple[list[str], list[float], list[float]]:
        """The names, centres and scales of a network's numbers. Any exposure is the last, over its median."""
        names = self.columns.numeric_features
        centres, scales = ([getattr(self.numeric[n], part) for n in names] for part in ("median", "scale"))
        if self.columns.exposure and self.exposures:
            return [*names, self.columns.exposure], [*centres, 0.0], [*scales, self.exposures.median]
        return names, centres, scales

    def encode(self, table: pa.Table) -> dict[str, NDArray[Any]]:
        """A network's input: standardised `numbers`, NaN where missing, and the categories' `codes`."""
        names, centres, scales = self.input_scales
        numbers = (numbers_of(table, names) - centres) / scales
        return {
            "numbers": numbers.clip(-FARTHEST, FARTHEST).astype(np.float32, order="C"),
            "codes": self.all_codes(table, self.columns.categorical_features),
        }


def as_matrix(columns: Sequence[NDArray[Any]], rows: int, dtype: Any) -> NDArray[Any]:
    return np.stack(columns, axis=1, dtype=dtype) if columns else np.zeros((rows, 0), dtype)
