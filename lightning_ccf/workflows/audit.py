"""`lccf audit`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.running.forecaster_inputs import check_coverage, config_for, model_of, open_subject, opened
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.store.formats import PREPARED, Format
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.prepare import stored_size

if TYPE_CHECKING:
    import pandas as pd

GATES = ("groups", "worst-group", "drift")
_AUDIT = Format("calibration audit", 1, "Make it again with `lccf audit`.")
_COLUMNS = ["kind", "name", "rows", "share", "alarm", "plain_error", "coverage", "mean_target"]
_COLUMNS += ["mean_forecast", "error", "chance_error", "mean_pit"]
# These are there if the forecasts state what they measure.
_CHECKED = ["observed_rate", "expected_rate", "amount_ratio"]
_OF_PITS = ("plain_error", "error", "chance_error", "mean_pit")
_UNSTATED = {"means": (*_OF_PITS, "coverage"), "interval": (*_OF_PITS, "mean_forecast")}


class GateFailed(LccfError):
    """The audit was written, and an error in it is above the limit. `table` is what `audit` would return."""

    exit_status = 3
    table: "pd.DataFrame"


def audit(
    run: Place | None = None,
    overrides: Overrides = (),
    *,
    input: Any = None,
    predictions: Any = None,
    groups: str | Sequence[str] = (),
    fail_above: float | None = None,
    gate: str = "groups",
    coverage: float = 0.9,
    out: Place | None = None,
) -> "pd.DataFrame":
    """Calibration by group: of a run on its test rows or on the labelled rows `input`, or of `predictions`.

    It writes audit.html and audit.json into `out`: by default the run's folder for its test rows, and
    otherwise the current one. The result has a row a group, and its `attrs` hold all of audit.json.
    If `input` has no targets, the result has a row for each feature and forecast, with its drift.
    `coverage` is that of the columns `lower` and `upper`, if `predictions` is read from them.
    """
    if gate not in GATES:
        raise InputError(f"--gate is {gate!r}. Use one of: {', '.join(GATES)}.")
    if fail_above is not None and not fail_above >= 0:
        raise InputError(f"--fail-above is {fail_above}. Calibration errors lie between 0 and 0.5.")
    check_coverage(coverage)
    folder = open_subject("audit", run, predictions, input)
    changes = flatten(parse_overrides(overrides))
    config = config_for(folder, changes | ({"evaluation.groups": groups} if groups else {}))
    for key in changes:
        if folder and (key == "data.id" or (input is None and key.startswith("data."))):
            raise InputError(f"{key} was settled in training, and has no effect on this audit. Leave it out.")
    if folder and input is None:
        findings, place = _of_test_rows(folder, config), Location.of(out or folder.root)
    else:
        rows = input if folder else predictions
        findings, place = _of_file(folder, config, rows, coverage), Location.of(out or ".")

    from lightning_ccf.forecaster.audit import drift, verdict

    # A target under another name must not let a gate on calibration pass.
    if (is_drift := "drift" in findings) and (groups or (fail_above is not None and gate != "drift")):
        raise InputError(
            f"The rows have no values of the target {findings['target']!r}, so no group can be audited. To "
            "gate their drift instead, use --gate drift and leave out --groups."
        )
    if gate == "drift" and not is_drift:
        raise InputError(
            "--gate drift is for --input rows without targets. Leave the target out, or the gate."
        )
    if fail_above is not None:
        findings["gate"] = (
            drift.gate(findings, fail_above) if is_drift else verdict.gate(findings, fail_above, gate)
        )
    table = written_audit(findings, place)
    if fail_above is not None and not findings["gate"]["passed"]:
        failure = GateFailed(verdict.gate_in_words(findings["gate"]))
        failure.table = table
        raise failure
    return table


def written_audit(findings: dict[str, Any], place: Location) -> "pd.DataFrame":
    """Write audit.json and audit.html, and return the groups as a table."""
    import pandas as pd

    from lightning_ccf.forecaster.audit import drift, page, verdict

    gated = [verdict.gate_in_words(findings["gate"])] if "gate" in findings else []
    if "drift" in findings:
        table, lines = pd.DataFrame(findings["drift"], columns=drift.COLUMNS), drift.summary(findings)
        html = drift.drift_page(findings, gated + lines)
    else:
        unstated = _UNSTATED.get(findings["states"], ())
        columns = [
            name for name in _COLUMNS + _CHECKED if name in findings["groups"][0] and name not in unstated
        ]
        table, lines = pd.DataFrame(findings["groups"], columns=columns), verdict.summary(findings)
        html = page.audit_page(findings, gated + lines)
    table.attrs = _AUDIT.stamp({"summary": lines, **findings})
    (place / "audit.json").write_json(table.attrs)
    (place / "audit.html").write_bytes(html.encode())
    say(f"Audit: {place / 'audit.html'}")
    return table


def _of_test_rows(folder: RunFolder, config: ForecasterConfig) -> dict[str, Any]:
    if not PREPARED.is_at(folder.prepared):
        raise InputError(f"The test rows of {folder.root} are gone. Give labelled rows with --input FILE.")
    from lightning_ccf.forecaster.audit.subjects import audit_test_rows
    from lightning_ccf.forecaster.table.prepared import PreparedTable

    model = model_of(folder, config, for_test_rows=True)
    with engine_for(config.scaling, stored_size(folder.prepared), [folder.prepared]) as engine:
        return audit_test_rows(model, PreparedTable(folder.prepared), config.evaluation, engine)


def _of_file(
    folder: RunFolder | None, config: ForecasterConfig, rows: Any, coverage: float
) -> dict[str, Any]:
    with opened(rows, config) as (source, staged):
        from lightning_ccf.forecaster.audit.new_rows import audit_new_rows
        from lightning_ccf.forecaster.audit.subjects import audit_given
        from lightning_ccf.forecaster.serving.saving import rows_of

        model = model_of(folder, config) if folder else None
        learned = folder and rows_of(folder.model, folder.prepared)
        with engine_for(config.scaling, source.size, staged) as engine:
            if model is None:
                return audit_given(source, config, engine, coverage)
            return audit_new_rows(model, source, config, learned.learned() if learned else None, engine)
