"""The things that can be audited: a run on its test rows or on new ones, and another model's forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.source import Source
from lightning_ccf.forecaster.audit.running import audit_rows, trade_off
from lightning_ccf.forecaster.calibrating import dialled, needs_rows, recalibrated
from lightning_ccf.forecaster.config import AuditConfig, ForecasterConfig
from lightning_ccf.forecaster.given import given_rows
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.serving.predictor import gapless
from lightning_ccf.forecaster.table.groups import group_column
from lightning_ccf.forecaster.table.keys import UNIT_KEY
from lightning_ccf.forecaster.table.prepare import target_notes
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.profiling import TableSample
from lightning_ccf.forecaster.table.rows import FileRows, Rows, count_rows
from lightning_ccf.forecaster.table.typed import RowTyper

_LEAST_ROWS = 10


def audit_test_rows(
    model: ForecastModel, prepared: PreparedTable, config: AuditConfig, engine: Engine
) -> dict[str, Any]:
    """The test rows chose neither the weights nor `a`."""
    test = prepared.rows("test")
    findings = audit_rows(model, test, test.count, config, engine)
    points = [] if model.a is None else trade_off(model, prepared.held_out())
    return findings | {"trade_off": points, "notes": list(prepared.contents.notes)}


def audit_new_rows(
    model: ForecastModel, source: Source, config: ForecasterConfig, engine: Engine
) -> dict[str, Any]:
    rows = FileRows(
        source, RowTyper(model.profile.columns, complete=gapless(model, config.data.fill_missing))
    )
    count = _enough(sum(count_rows(source, engine)), source)
    note = f"The rows are those of {source.path}. Nothing here holds if the model was trained on them"
    return audit_rows(model, rows, count, config.evaluation, engine) | {"trade_off": [], "notes": [note]}


def audit_given(source: Source, config: ForecasterConfig, engine: Engine) -> dict[str, Any]:
    """If the dial or a recalibration is to be fitted, a share of the rows does that and is not audited."""
    given, rows, notes = given_rows(source, config.data, labelled=True)
    settings, columns = config.forecaster, rows.typer.columns
    for key, name in config.named_columns():
        group_column(columns, name, key)
    if settings.a is None and settings.worst_group is None:
        settings = settings.model_copy(update={"a": 1.0})
    if settings.a != 1:
        given.require_unrandomized()
    sample, count = TableSample(), 0
    for part_sample, part_count in engine.map(_Sampler(rows), rows.parts, "Reading rows"):
        sample.merge(part_sample)
        count += part_count
    _enough(count, source)
    assert sample.table is not None
    given.require_uniform_draws(sample.table)
    profile = sample.profile(columns, config.data.target_kind)
    notes += target_notes(profile, config.data)
    audited = _Unfitted(rows, config.seed, config.data.validation_share if needs_rows(settings) else 0.0)
    fitting = sample.table.filter(~audited.keeps(sample.table)) if audited.share else sample.table
    if audited.share:
        _enough(len(fitting), source, " to fit on (data.validation_share)")
        notes.append(f"{audited.share:.0%} of the rows were used for fitting, and are not audited")
    for note in notes:
        say(note)
    model = ForecastModel(profile, given, config.seed, r_column=given.r_column)
    model = dialled(recalibrated(model, settings, lambda: fitting), settings, lambda: fitting)
    points = [] if given.r_column else trade_off(model, fitting)
    return audit_rows(model, audited, count, config.evaluation, engine) | {
        "trade_off": points,
        "notes": notes,
    }


def _enough(count: int, source: Source, purpose: str = "") -> int:
    if count < _LEAST_ROWS:
        raise InputError(
            f"{source.path} has {count} rows{purpose}, and an audit needs at least {_LEAST_ROWS}."
        )
    return count


@dataclass(frozen=True)
class _Sampler:
    rows: Rows

    def __call__(self, part: Any) -> tuple[TableSample, int]:
        sample, count = TableSample(), 0
        for table in self.rows.read(part):
            sample.note_gaps(table)
            sample.add(table)
            count += len(table)
        return sample, count


@dataclass(frozen=True)
class _Unfitted:
    """All rows but a random share of the units."""

    rows: Rows
    seed: int
    share: float

    @property
    def parts(self) -> Sequence[Any]:
        return self.rows.parts

    def keeps(self, table: pa.Table) -> NDArray[Any]:
        return uniform(derive_seed(self.seed, "split"), table[UNIT_KEY].to_numpy()) >= self.share

    def read(self, part: Any) -> Iterator[pa.Table]:
        return (table.filter(self.keeps(table)) for table in self.rows.read(part))
