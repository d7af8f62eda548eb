"""What is learned about a table's columns from its training rows. Prepared data and saved models hold it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from lightning_ccf.data.features import Scale, category_places

QUANTILE_LEVELS = np.linspace(0, 1, 65)
_MOST_LEVELS = 12
_FARTHEST = 1e6


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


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
    """`levels` lists the values if there are few. `gaps` says whether any row at all lacks one."""

    quantiles: tuple[float, ...]
    deviation: float
    levels: tuple[float, ...] = ()
    gaps: bool = False

    @classmethod
    def of(cls, values: NDArray[np.float64], gaps: bool = False) -> "Numeric":
        values = values[~np.isnan(values)]
        if not len(values):
            values = np.zeros(1)
        levels = np.unique(values)
        return cls(
            quantiles=tuple(np.quantile(values, QUANTILE_LEVELS, method="lower").tolist()),
            deviation=float(values.std()) if len(levels) > 1 else 0.0,
            levels=tuple(levels.tolist()) if len(levels) <= _MOST_LEVELS else (),
            gaps=gaps,
        )

    def quantile(self, level: float) -> float:
        return float(np.interp(level, QUANTILE_LEVELS, self.quantiles))

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    @property
    def scale(self) -> float:
        """A Gaussian's deviation, but not moved by outliers."""
        return (self.quantile(0.84) - self.quantile(0.16)) / 2 or self.deviation or 1.0

    def standardise(self, values: Any) -> Any:
        return (values - self.median) / self.scale

    def scaled(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        return Scale(self.median, self.scale, _FARTHEST)(values)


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


class Profile(Stored):
    columns: Columns
    target: Target
    numeric: dict[str, Numeric]
    # For each categorical column, its commonest values first.
    categories: dict[str, tuple[str, ...]]

    def codes(self, table: pa.Table, name: str) -> NDArray[np.int64]:
        """0 for a rare or unseen value, 1 for a missing one, and then the categories."""
        column = table[name]
        place = category_places(column, self.categories[name])
        return np.where(column.is_null().to_numpy(), 1, np.where(place < 0, 0, place + 2))

    def encode(self, table: pa.Table) -> dict[str, NDArray[Any]]:
        """A network's input: standardised `numbers`, NaN where missing, and the categories' `codes`."""
        numeric, categorical = self.columns.numeric_features, self.columns.categorical_features
        numbers = [self.numeric[name].scaled(table[name].to_numpy()) for name in numeric]
        return {
            "numbers": as_matrix(numbers, len(table), np.float32),
            "codes": as_matrix([self.codes(table, name) for name in categorical], len(table), np.int64),
        }


def as_matrix(columns: Sequence[NDArray[Any]], rows: int, dtype: Any) -> NDArray[Any]:
    return np.stack(columns, axis=1, dtype=dtype) if columns else np.zeros((rows, 0), dtype)
