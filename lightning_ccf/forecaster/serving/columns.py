"""The columns that `lccf forecast` writes, and the rows that it needs for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.given import GivenForecasts, require_a_distribution
from lightning_ccf.forecaster.model import ForecastModel, Forecasts, NetworkSource
from lightning_ccf.forecaster.serving.reasons import reason_columns
from lightning_ccf.forecaster.table.profile import Target, finite_or_not
from lightning_ccf.forecaster.table.typed import RowTyper


def serving_typer(model: ForecastModel, ids: Sequence[str], fill_missing: bool) -> RowTyper:
    """Reads no target, and no hidden column but those that recalibration and repair go by."""
    columns = model.profile.columns
    kept = {
        *columns.features,
        model.group_column,
        *(model.repair.columns(model.profile) if model.repair else ()),
        *(model.balance.repair.columns(model.profile) if model.balance else ()),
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
    """The `levels` of the `q` columns, whether they are `randomized`, and the interval's `coverage`.

    `reasons` is how many each row gets. `decisions` has the rule by which randomized rows are approved.
    """

    levels: Sequence[float]
    coverage: float
    randomized: bool
    reasons: int = 0
    decisions: AuditConfig = field(default_factory=AuditConfig)

    def check(self, model: ForecastModel) -> None:
        if self.reasons and not isinstance(model.source, NetworkSource):
            raise InputError("These are another model's forecasts, and only it can give their reasons.")
        if self.randomized:
            require_a_distribution(model)


def plain_outputs(forecasts: Forecasts, coverage: float = COVERAGE) -> dict[str, Tensor]:
    """The columns that no draw changes, as far as the model states them. The ONNX graph is this function."""
    model, target = forecasts.model, forecasts.model.profile.target
    if model.states == "means":
        return {"mean": forecasts.mean()}
    coverage = model.levels[1] - model.levels[0] if model.states == "interval" else coverage
    scores = [[NormalDist().inv_cdf(level)] for level in (0.5, (1 - coverage) / 2, (1 + coverage) / 2)]
    zeros = forecasts.cells.zeros
    quantiles = model.support.plain().nearest(forecasts.plain.inverse(zeros.new_tensor(scores) + zeros))
    outputs = dict(zip(("median", "lower", "upper"), quantiles.clamp(*_scale(target)).unbind(), strict=True))
    if model.states == "interval":
        del outputs["median"]
    # Given quantiles say nothing between them, and so give neither the chance of an event nor a mean.
    if model.levels:
        return outputs
    return (
        outputs
        | ({} if target.event_above is None else {"probability": forecasts.chance()})
        | {"mean": forecasts.mean()}
    )


def _scale(target: Target) -> tuple[float, float]:
    """A discrete target's values stay on its scale."""
    return finite_or_not((target.floor, target.ceiling) if target.discrete else (None, None))


def forecast_columns(model: ForecastModel, table: pa.Table, wanted: Wanted) -> dict[str, NDArray[Any]]:
    """What is written beside a row's id."""
    forecasts, target = Forecasts.of(model, table), model.profile.target
    columns = {name: values.numpy() for name, values in plain_outputs(forecasts, wanted.coverage).items()}
    forecast = forecasts.drawn(table)
    if model.states in ("distribution", "quantiles"):
        quantiles = (forecast if wanted.randomized else forecast.plain()).quantile_columns(wanted.levels)
        columns |= {name: values.clip(*_scale(target)) for name, values in quantiles.items()}
    if wanted.randomized:
        columns["r"] = forecast.r
        rule = wanted.decisions
        border = target.event_above if rule.threshold is None else rule.threshold
        if border is not None and model.a is not None and not model.levels:
            columns["approved"], columns["propensity"] = forecast.approval(border, rule.tolerated_chance)
    if wanted.reasons:
        columns |= reason_columns(model, forecasts.cells, wanted.reasons)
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
