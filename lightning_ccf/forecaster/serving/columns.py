"""The columns that `lccf forecast` writes, and the rows that it needs for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.given import GivenForecasts
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.typed import RowTyper


def serving_typer(model: ForecastModel, ids: Sequence[str], fill_missing: bool) -> RowTyper:
    """Reads no target, and no hidden column but those that recalibration and repair go by."""
    columns = model.profile.columns
    kept = {
        *columns.features,
        model.group_column,
        *(model.repair.columns(model.profile) if model.repair else ()),
    }
    served = {
        "numeric": tuple(name for name in columns.numeric if name in kept),
        "categorical": tuple(name for name in columns.categorical if name in kept),
        "id": tuple(ids),
    }
    return RowTyper(columns.model_copy(update=served), False, gapless(model, fill_missing), check_of(model))


def check_of(model: ForecastModel) -> Any:
    return model.source.check if isinstance(model.source, GivenForecasts) else None


def gapless(model: ForecastModel, fill_missing: bool) -> frozenset[str]:
    profile = model.profile
    return frozenset(
        n for n in profile.columns.numeric_features if not (profile.numeric[n].gaps or fill_missing)
    )


@dataclass(frozen=True)
class Wanted:
    """The `levels` of the `q` columns, whether they are `randomized`, and the interval's `coverage`."""

    levels: Sequence[float]
    coverage: float
    randomized: bool


def forecast_columns(model: ForecastModel, table: pa.Table, wanted: Wanted) -> dict[str, NDArray[Any]]:
    """What is written beside a row's id. A discrete target's values stay on its scale."""
    forecast, target = model.forecast(table), model.profile.target
    low = -np.inf if target.floor is None or not target.discrete else target.floor
    high = np.inf if target.ceiling is None or not target.discrete else target.ceiling
    plain = forecast.plain()
    bounds = plain.quantile([[0.5], [(1 - wanted.coverage) / 2], [(1 + wanted.coverage) / 2]])
    columns = dict(zip(("median", "lower", "upper"), bounds.clip(low, high), strict=True))
    # Given quantiles say nothing between them, and so give no chance of an event.
    if target.event_above is not None and not model.levels:
        columns["probability"] = forecast.probability
    quantiles = (forecast if wanted.randomized else plain).quantile_columns(wanted.levels)
    columns |= {name: values.clip(low, high) for name, values in quantiles.items()}
    if wanted.randomized:
        columns["r"] = forecast.r
    learned = model.profile.numeric or any(model.profile.categories.values())
    return columns | ({"unseen": forecast.unseen} if learned else {})


class UnseenValues:
    """Counts the rows with a value that the model did not learn, by column, and keeps a few examples."""

    def __init__(self) -> None:
        self._rows = Counter[str]()
        self._examples: dict[str, list[str]] = {}

    def add(self, model: ForecastModel, table: pa.Table) -> None:
        for name, flags in model.profile.unseen(table).items():
            if flags.any():
                self._note(name, int(flags.sum()), pc.unique(table[name].filter(flags))[:3].to_pylist())

    def merge(self, other: "UnseenValues") -> None:
        for name, rows in other._rows.items():
            self._note(name, rows, other._examples[name])

    def _note(self, name: str, rows: int, examples: list[str]) -> None:
        self._rows[name] += rows
        self._examples[name] = list(dict.fromkeys([*self._examples.get(name, []), *examples]))[:3]

    def warnings(self, examples: bool = True) -> dict[str, str]:
        """By column. A report takes no `examples`, since a rare value may name a person."""
        lines = {}
        for name, rows in self._rows.items():
            shown = f", such as {listing([*map(str, self._examples[name])])}" * examples
            lines[name] = (
                f"Warning: in {rows:,} rows, column {name!r} has a value that was absent or rare in "
                f"training{shown}. `unseen` flags them."
            )
        return lines
