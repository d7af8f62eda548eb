"""The audits of a run on its test rows, and of another model's forecasts."""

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
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.forecaster.audit.challengers import challenged
from lightning_ccf.forecaster.audit.running import audit_rows, explained
from lightning_ccf.forecaster.calibrating import dialled, needs_rows, recalibrated
from lightning_ccf.forecaster.config import AuditConfig, ForecasterConfig
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.given import require_unrandomized
from lightning_ccf.forecaster.given_columns import draws_column, given_rows, plain_columns
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.groups import group_column
from lightning_ccf.forecaster.table.keys import UNIT_KEY
from lightning_ccf.forecaster.table.leaks import find_leaks
from lightning_ccf.forecaster.table.notes import counted_notes, target_notes
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.profiling import sample_of
from lightning_ccf.forecaster.table.rows import Rows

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
        | before_repair(model, test, test.count, sample, config, engine)
        | {"challengers": challenged(model, sample, prepared.learned(), config.confidence)}
        | {"notes": list(prepared.contents.notes)}
    )


def before_repair(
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
    require_enough(count, source)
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
        require_enough(len(fitting), source, " to fit on (data.validation_share)")
        notes.append(f"{audited.share:.0%} of the rows were used for fitting, and are not audited")
    model = dialled(
        recalibrated(given.model(profile, config.seed), settings, lambda: fitting), settings, lambda: fitting
    )
    scored = sample.table.filter(audited.keeps(sample.table))
    findings = audit_rows(model, audited, count, scored, config.evaluation, engine)
    contest = challenged(model, scored, None, config.evaluation.confidence) if challenge else None
    return explained(findings, model, fitting, config.evaluation) | {"challengers": contest, "notes": notes}


def require_enough(count: int, source: Source, purpose: str = "") -> int:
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
