"""A saved forecaster, ready to answer. It needs neither Ray nor Lightning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.frames import to_table
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.forecaster.distributions.forecast import LEVELS, Floats, Forecast
from lightning_ccf.forecaster.model import ForecastModel, in_batches
from lightning_ccf.forecaster.table.prepared import Link
from lightning_ccf.forecaster.table.typed import IN_MEMORY, RowTyper


class Forecaster:
    def __init__(self, model: ForecastModel, link: Link | None = None, fill_missing: bool = False) -> None:
        self._model = model
        self._link = link
        self._fill_missing = fill_missing

    @property
    def a(self) -> float | None:
        """The dial's setting; None for `paic`."""
        return self._model.a

    @property
    def features(self) -> list[str]:
        return self._model.profile.columns.features

    @property
    def target(self) -> str:
        return self._model.profile.columns.target

    def forecast(self, rows: Any) -> Forecast:
        """The distributions of a DataFrame's, an Arrow table's or a dict of columns' rows.

        Each row's `r` comes from its id, if the model was trained with one and the rows have that column,
        and otherwise from its features.
        """
        return self._model.forecast(self._typed(rows))

    def forecast_ratings(self, table: pa.Table, recommender_fingerprint: str) -> pa.Table:
        """For `user`, `item` and a recommender's features: the 90% interval and the chance of a like."""
        if self._link is None:
            raise InputError(
                "This forecaster was trained on a table, not on a recommender's ratings. "
                "Make one with `lccf train forecaster data.recommender=RUN --out FORECASTER`."
            )
        if self._link.fingerprint != recommender_fingerprint:
            raise InputError(
                "This forecaster was made for another recommender, whose features mean other things. "
                "Make one for this recommender with `lccf train forecaster data.recommender=RUN`."
            )
        scale = self._model.profile.target.values.quantiles
        pieces = []
        for batch in in_batches(self._typed(table, lenient=True)):
            forecast = self._model.forecast(batch)
            interval = forecast.quantile_columns((0.05, 0.95))
            columns = {name: values.clip(scale[0], scale[-1]) for name, values in interval.items()}
            like = 1 - forecast.central().chance_below(self._link.like_from)
            pieces.append(pa.table(columns | {"like_probability": like}))
        empty = pa.table({name: np.zeros(0) for name in ("q0.05", "q0.95", "like_probability")})
        return pa.concat_tables([empty, *pieces])

    def _typed(self, rows: Any, lenient: bool = False) -> pa.Table:
        cells = _as_table(rows)
        by_folded_name = {folded(name): name for name in cells.column_names}

        def find(name: str) -> str | None:
            return name if name in cells.column_names else by_folded_name.get(folded(name))

        ids = self._model.profile.columns.id
        typer = serving_typer(self._model, ids if all(map(find, ids)) else (), self._fill_missing or lenient)
        if lacking := [name for name in typer.needed if find(name) is None]:
            raise InputError(
                f"Column {lacking[0]!r} is needed, and every row lacks it. "
                f"They have: {listing(cells.column_names)}."
            )
        cells = pa.table({name: cells[find(name)] for name in typer.needed})
        return typer(cells, IN_MEMORY, lambda row: f"row {row + 1} (counting from 1)")


def serving_typer(model: ForecastModel, ids: Sequence[str], fill_missing: bool) -> RowTyper:
    """Reads no target, and no hidden column but the one that recalibration goes by."""
    columns = model.profile.columns
    kept = {*columns.features, model.group_column}
    served = {
        "numeric": tuple(name for name in columns.numeric if name in kept),
        "categorical": tuple(name for name in columns.categorical if name in kept),
        "id": tuple(ids),
    }
    return RowTyper(columns.model_copy(update=served), labelled=False, complete=gapless(model, fill_missing))


def gapless(model: ForecastModel, fill_missing: bool) -> frozenset[str]:
    profile = model.profile
    return frozenset(
        n for n in profile.columns.numeric_features if not (profile.numeric[n].gaps or fill_missing)
    )


def forecast_columns(
    model: ForecastModel, table: pa.Table, levels: Sequence[float] = LEVELS
) -> dict[str, Floats]:
    """What `lccf forecast` writes beside a row's id. A discrete target's values stay on its scale."""
    forecast, target = model.forecast(table), model.profile.target
    low = -np.inf if target.floor is None or not target.discrete else target.floor
    high = np.inf if target.ceiling is None or not target.discrete else target.ceiling
    columns = {"median": forecast.median, **forecast.quantile_columns(levels)}
    return {name: values.clip(low, high) for name, values in columns.items()} | {"r": forecast.r}


def _as_table(rows: Any) -> pa.Table:
    try:
        return to_table(rows)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read these rows: {error}. Pass a DataFrame, an Arrow table or a dict of columns, "
            "with one type in each column."
        ) from error
