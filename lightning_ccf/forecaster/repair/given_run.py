"""`lccf repair`: another model's forecasts become a saved model of their own, which repairs later ones."""

from typing import Any

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, InputSummary
from lightning_ccf.data.reading.source import Source
from lightning_ccf.forecaster.audit.subjects import audit_test_rows
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.given import require_unrandomized
from lightning_ccf.forecaster.given_columns import given_rows
from lightning_ccf.forecaster.serving.saving import load_model, save_model
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.prepare import write_prepared
from lightning_ccf.forecaster.table.prepared import PreparedTable


def repair_given(
    source: Source,
    config: ForecasterConfig,
    prepared: Location,
    model: Location,
    engine: Engine,
    coverage: float,
) -> dict[str, Any]:
    """Fit the repair on all rows but the test split, save it, and return the audit of the test split."""
    given, rows, notes = given_rows(source, config.data, labelled=True, repairing=True, coverage=coverage)
    require_unrandomized(given.r_column)
    table = TableInput(rows, InputSummary(source.fingerprint, source.size), guesses=tuple(notes))
    table.check_groups(config)
    # The same command on the same rows gives the same result, so what an earlier one left is made again.
    prepared.delete()
    write_prepared(table, config, prepared, engine)
    stored = PreparedTable(prepared)
    save_model(config, stored, given, model)
    return audit_test_rows(
        load_model(model, config.forecaster, prepared).model, stored, config.evaluation, engine
    )
