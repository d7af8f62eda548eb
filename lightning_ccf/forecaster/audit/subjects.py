"""The things that can be audited: a run on its test rows or on new ones, and another model's forecasts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.task import Engine
from lightning_ccf.data.features import holds_text
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_numbers, to_text, without_missing_words
from lightning_ccf.forecaster.audit.challengers import challenged
from lightning_ccf.forecaster.audit.drift import drift
from lightning_ccf.forecaster.audit.running import audit_rows, explained
from lightning_ccf.forecaster.calibrating import dialled, needs_rows, recalibrated
from lightning_ccf.forecaster.config import AuditConfig, ForecasterConfig, TableConfig
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.given import draws_column, given_rows, plain_columns, require_unrandomized
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.serving.columns import UnseenValues, check_of, gapless, serving_typer
from lightning_ccf.forecaster.table.dates import describe_dates, is_date_column
from lightning_ccf.forecaster.table.groups import group_column
from lightning_ccf.forecaster.table.keys import UNIT_KEY
from lightning_ccf.forecaster.table.leaks import find_leaks
from lightning_ccf.forecaster.table.notes import counted_notes, target_notes
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.profiling import sample_of
from lightning_ccf.forecaster.table.rows import FileRows, Rows
from lightning_ccf.forecaster.table.typed import RowTyper

_LEAST_ROWS = 10
_KEPT_OF_BEFORE = ("metrics", "groups", "event", "yes_or_no", "given_levels", "counted_levels", "states")


def audit_test_rows(
    model: ForecastModel, prepared: PreparedTable, config: AuditConfig, engine: Engine
) -> dict[str, Any]:
    """The test rows chose neither the weights nor `a`."""
    test = prepared.rows("test")
    sample = test.table(test.parts[0])
    findings = audit_rows(model, test, test.count, sample, config, engine)
    return (
        explained(findings, model, prepared.held_out(), config)
        | _before_repair(model, test, test.count, sample, config, engine)
        | {"challengers": challenged(model, sample, prepared.learned(), config.confidence)}
        | {"notes": list(prepared.contents.notes)}
    )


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
        | _before_repair(model, rows, count, sample, settings, engine)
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
    is_date = is_date_column(name, cells, holds_text(*to_numbers(cells, source), 0.1), is_time=True)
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
    _enough(count, rows.source)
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


def _before_repair(
    model: ForecastModel, rows: Rows, count: int, sample: pa.Table, config: AuditConfig, engine: Engine
) -> dict[str, Any]:
    """For another model's forecasts: their audit as they came, on the same rows."""
    if not ((model.repair or model.balance) and model.profile.columns.carried):
        return {}
    as_given = replace(model, repair=None, knots=None, balance=None, a=1.0)
    found = audit_rows(
        as_given, rows, count, sample, config, engine, model.profile.columns.model_copy(update={"time": None})
    )
    return {"before_repair": {key: found[key] for key in _KEPT_OF_BEFORE}}


def audit_given(
    source: Source, config: ForecasterConfig, engine: Engine, coverage: float = COVERAGE
) -> dict[str, Any]:
    """Plain columns are audited where there are any. Randomized ones beside them give the certificate."""
    findings = _audit_columns(source, config, engine, coverage)
    for note in findings["notes"]:
        say(note)
    plain = plain_columns(source, config.data)
    if plain and draws_column(source, config.data) and findings["a"] == 1 and findings["given_levels"]:
        data = config.data.model_copy(update={"ignore": (*config.data.ignore, *plain)})
        # Columns that cannot be certified, as when few rows differ and so few draws, spoil no audit.
        with suppress(InputError):
            drawn = _audit_columns(source, config.model_copy(update={"data": data}), engine, coverage, False)
            findings["certificate"] = drawn["certificate"]
    return findings


def _audit_columns(
    source: Source, config: ForecasterConfig, engine: Engine, coverage: float, challenge: bool = True
) -> dict[str, Any]:
    """If the dial or a recalibration is to be fitted, a share of the rows does that and is not audited."""
    given, rows, notes = given_rows(source, config.data, labelled=True, coverage=coverage)
    settings, columns = config.forecaster, rows.typer.columns
    named = [group_column(columns, name, key) for key, name in config.named_columns()]
    if settings.a is None and settings.worst_group is None:
        settings = settings.model_copy(update={"a": 1.0})
    if settings.a != 1:
        require_unrandomized(given.r_column)
    sample, count, tally = sample_of(rows, engine)
    _enough(count, source)
    assert sample.table is not None
    given.require_uniform_draws(sample.table)
    trusted = {
        *named,
        *columns.carried,
        *(source.column(n, "data.legitimate") for n in config.data.legitimate),
    }
    searched = [name for name in columns.features if columns.as_read([name])[0] not in trusted]
    # Even right forecasts are off in a group that was picked by its targets.
    if leaks := columns.as_read(list(find_leaks(sample.table, columns, searched))):
        labels = [n for n in config.data.categorical if source.column(n, "data.categorical") not in leaks]
        data = config.data.model_copy(
            update={"ignore": (*config.data.ignore, *leaks), "categorical": tuple(labels)}
        )
        findings = _audit_columns(
            source, config.model_copy(update={"data": data}), engine, coverage, challenge
        )
        note = "These columns follow from the target, and describe no groups (see data.legitimate): "
        return findings | {"notes": [*findings["notes"], note + listing(leaks)]}
    # The forecasts are judged as they came, so only stated bounds apply.
    bounds = config.data.bounds
    profile = sample.profile(columns, config.data.target_kind, "none" if bounds == "auto" else bounds)
    notes += target_notes(profile, config.data) + counted_notes(tally)
    audited = _Unfitted(rows, config.seed, config.data.validation_share if needs_rows(settings) else 0.0)
    fitting = sample.table.filter(~audited.keeps(sample.table)) if audited.share else sample.table
    if audited.share:
        _enough(len(fitting), source, " to fit on (data.validation_share)")
        notes.append(f"{audited.share:.0%} of the rows were used for fitting, and are not audited")
    model = dialled(
        recalibrated(given.model(profile, config.seed), settings, lambda: fitting), settings, lambda: fitting
    )
    scored = sample.table.filter(audited.keeps(sample.table))
    findings = audit_rows(model, audited, count, scored, config.evaluation, engine)
    contest = challenged(model, scored, None, config.evaluation.confidence) if challenge else None
    return explained(findings, model, fitting, config.evaluation) | {"challengers": contest, "notes": notes}


def _enough(count: int, source: Source, purpose: str = "") -> int:
    if count < _LEAST_ROWS:
        raise InputError(
            f"{source.path} has {count} rows{purpose}, and an audit needs at least {_LEAST_ROWS}."
        )
    return count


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
