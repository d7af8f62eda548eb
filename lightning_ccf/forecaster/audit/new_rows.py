"""The audit of a served model on new rows: their calibration if they have targets, and else their drift."""

from typing import Any

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_text, without_missing_words
from lightning_ccf.forecaster.audit.challengers import challenged
from lightning_ccf.forecaster.audit.drift import drift
from lightning_ccf.forecaster.audit.running import audit_rows, explained
from lightning_ccf.forecaster.audit.subjects import before_repair, require_enough
from lightning_ccf.forecaster.config import ForecasterConfig, TableConfig
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.serving.columns import UnseenValues, check_of, gapless, serving_typer
from lightning_ccf.forecaster.table.columns import is_text_column
from lightning_ccf.forecaster.table.dates import describe_dates, is_date_column
from lightning_ccf.forecaster.table.notes import counted_notes
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.profiling import sample_of
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper


def audit_new_rows(
    model: ForecastModel, source: Source, config: ForecasterConfig, learned: pa.Table | None, engine: Engine
) -> dict[str, Any]:
    """`learned` is what the model learned from, unless that is gone. Rows without targets show only drift."""
    columns, notes, settings = model.profile.columns, [], config.evaluation
    if not _has_targets(source, columns.target):
        return _monitor(model, source, config, learned, engine)
    if columns.weight and not source.has_column(columns.weight):
        notes.append(f"{source.path} has no column {columns.weight!r}, so all its rows weigh the same")
        columns = columns.model_copy(update={"weight": None})
    columns = _timed(columns, source, config.data)
    rows = FileRows(
        source, RowTyper(columns, True, gapless(model, config.data.fill_missing), check_of(model))
    )
    sample, count, notes = _sampled(model, rows, notes, engine)
    findings = audit_rows(model, rows, count, sample, settings, engine, columns)
    note = f"The rows are those of {source.path}. Nothing here holds if the model was trained on them"
    return (
        explained(findings, model, sample, settings)
        | before_repair(model, rows, count, sample, settings, engine)
        | {"challengers": challenged(model, sample, learned, settings.confidence), "notes": [note, *notes]}
    )


def _has_targets(source: Source, target: str) -> bool:
    blocks = source.scan([target]) if source.has_column(target) else ()
    return any(len(without_missing_words(to_text(block.table[target])).drop_null()) for block in blocks)


def _timed(columns: Columns, source: Source, config: TableConfig) -> Columns:
    """With the column `data.time` as the rows' time, whether or not the model knows it."""
    if config.time is None:
        return columns
    name = source.column(config.time, "data.time")
    if name in (*columns.categorical, *columns.id, columns.target, columns.user):
        raise InputError(
            f"data.time is {name!r}, which has another part in this model. Name a column of times."
        )
    if name in columns.numeric:
        return columns.model_copy(update={"time": name})
    cells = source.sample()[name]
    is_date = is_date_column(name, cells, is_text_column(cells, source), is_time=True)
    dates = {name: describe_dates(source, name, cells, config)} if is_date else {}
    added = {
        "numeric": (*columns.numeric, name),
        "hidden": (*columns.hidden, name),
        "dates": columns.dates | dates,
    }
    return columns.model_copy(update={"time": name, **added})


def _sampled(
    model: ForecastModel, rows: FileRows, notes: list[str], engine: Engine
) -> tuple[pa.Table, int, list[str]]:
    """A sample of new rows, their number, and `notes` with what was remarked on them."""
    sample, count, tally = sample_of(rows, engine)
    require_enough(count, rows.source)
    assert sample.table is not None
    unseen = UnseenValues()
    unseen.add(model, sample.table)
    notes = notes + counted_notes(tally) + list(unseen.warnings(examples=False).values())
    for note in notes:
        say(note)
    return sample.table, count, notes


def _monitor(
    model: ForecastModel, source: Source, config: ForecasterConfig, learned: pa.Table | None, engine: Engine
) -> dict[str, Any]:
    note = f"{source.path} has no values of the target {model.profile.columns.target!r}"
    if learned is None:
        raise InputError(f"{note}, and the run's prepared rows, against which drift is measured, are gone.")
    # A gap where training had none is drift too.
    rows = FileRows(source, serving_typer(model, (), fill_missing=True))
    sample, count, notes = _sampled(model, rows, [f"{note}, so only drift is reported"], engine)
    return drift(model, learned, sample, config.evaluation.confidence) | {"rows": count, "notes": notes}
