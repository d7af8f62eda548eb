"""A saved forecaster, ready to answer. It needs neither Ray nor Lightning."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.data.reading.frames import to_table
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.model import ForecastModel, in_batches
from lightning_ccf.forecaster.serving.columns import UnseenValues, Wanted, forecast_columns, serving_typer
from lightning_ccf.forecaster.table.bulk import parted
from lightning_ccf.forecaster.table.prepared import Link
from lightning_ccf.forecaster.table.typed import IN_MEMORY

_RATING_COLUMNS = ["q0.05", "q0.95", "like_probability", "lower", "upper"]
_FEW_ROWS = 1000


class Forecaster:
    def __init__(
        self,
        model: ForecastModel,
        link: Link | None = None,
        fill_missing: bool = False,
        decisions: AuditConfig | None = None,
    ) -> None:
        self._model = model
        self._link = link
        self._fill_missing = fill_missing
        self._decisions = decisions or AuditConfig()

    @property
    def a(self) -> float | None:
        """The dial's setting; None for `paic`."""
        return self._model.a

    @property
    def features(self) -> list[str]:
        columns = self._model.profile.columns
        return columns.as_read([*columns.features, *filter(None, [columns.exposure])])

    @property
    def target(self) -> str:
        return self._model.profile.columns.target

    def forecast(self, rows: Any) -> Forecast:
        """The distributions of a DataFrame's, an Arrow table's or a dict of columns' rows.

        Each row's `r` comes from its id, if the model was trained with one and the rows have that column,
        and otherwise from its features.
        """
        table, unseen = self._typed(rows), UnseenValues()
        forecast = self._model.forecast(table)
        if forecast.unseen.any():
            unseen.add(self._model, table)
        for column, warning in unseen.warnings().items():
            say(warning, once=f"unseen values in {column}")
        return forecast

    def table(
        self, rows: pa.Table, levels: Sequence[float], coverage: float, randomized: bool, reasons: int
    ) -> pa.Table:
        """The columns that `lccf forecast` writes. Rows without the model's id are numbered from 1."""
        wanted = Wanted(levels, coverage, randomized, reasons, self._decisions)
        wanted.check(self._model)
        typed, ids = self._typed(rows), self._model.profile.columns.id
        names = {name: typed[name] for name in ids if name in typed.column_names}
        columns = forecast_columns(self._model, typed, wanted)
        return pa.table((names or {"row": np.arange(1, len(typed) + 1)}) | columns)

    def forecast_ratings(self, table: pa.Table, recommender_fingerprint: str) -> pa.Table:
        """For `user`, `item` and a recommender's features: 90% intervals and the chance of a like.

        All are plain, so `q0.05` and `q0.95` equal `lower` and `upper`.
        """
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
            plain = forecast.plain().quantile([[0.05], [0.95]]).clip(scale[0], scale[-1])
            like = 1 - forecast.plain().chance_below(self._link.like_from)
            pieces.append(pa.table([*plain, like, *plain], names=_RATING_COLUMNS))
        empty = pa.table({name: np.zeros(0) for name in _RATING_COLUMNS})
        return pa.concat_tables([empty, *pieces])

    def _typed(self, rows: Any, lenient: bool = False) -> pa.Table:
        columns = self._model.profile.columns
        cells = _as_table(rows)
        given = set(cells.column_names)
        by_folded_name = cache(lambda: {folded(name): name for name in cells.column_names})

        def find(name: str) -> str | None:
            return name if name in given else by_folded_name().get(folded(name))

        ids = columns.id if all(map(find, columns.id)) else ()
        typer = serving_typer(self._model, ids, self._fill_missing or lenient)
        found = {name: find(name) for name in typer.needed}
        if lacking := [name for name, own in found.items() if own is None]:
            raise InputError(
                f"Column {lacking[0]!r} is needed, and every row lacks it. "
                f"They have: {listing(cells.column_names)}."
            )
        cells = cells.select(list(found.values())).rename_columns(list(found))
        return typer(cells, IN_MEMORY, lambda row: f"row {row + 1} (counting from 1)")


def _from_frame(rows: Any) -> pa.Table:
    """A DataFrame's columns of one type are taken in one piece. One by one, thousands would take long."""
    by_type: dict[type, list[int]] = {}
    for at, kind in enumerate(rows.dtypes.tolist()):
        by_type.setdefault(type(kind), []).append(at)
    names, taken = [str(name) for name in rows.columns.tolist()], dict[str, pa.Array]()
    for places in by_type.values():
        kind = rows.dtypes.iloc[places[0]]
        is_text = kind.kind == "O"
        if len(places) > 1 and (is_text or (isinstance(kind, np.dtype) and kind.kind in "fiub")):
            cells = rows.iloc[:, places].to_numpy(object if is_text else kind).T.ravel()
            # Objects other than text are refused here, and then read column by column.
            with suppress(pa.ArrowException):
                array = pa.array(cells, pa.string() if is_text else None, from_pandas=True)
                taken |= parted(array, [names[at] for at in places])
    others = to_table(rows.iloc[:, [at for at, name in enumerate(names) if name not in taken]])
    return pa.table(dict(zip(others.column_names, others.columns, strict=True)) | taken)


def _as_table(rows: Any) -> pa.Table:
    try:
        is_short = hasattr(rows, "select_dtypes") and len(rows) <= _FEW_ROWS and rows.columns.is_unique
        return _from_frame(rows) if is_short else to_table(rows)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read these rows: {error}. Pass a DataFrame, an Arrow table or a dict of columns, "
            "with one type in each column."
        ) from error
