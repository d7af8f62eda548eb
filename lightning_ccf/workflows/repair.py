"""`lccf repair`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.running.forecaster_inputs import DIAL_KEYS, check_coverage, config_for, opened
from lightning_ccf.running.mending import mend
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.store.run_lock import locked
from lightning_ccf.tasks import task_for
from lightning_ccf.workflows.audit import written_audit

if TYPE_CHECKING:
    import pandas as pd


def repair(
    overrides: Overrides = (),
    *,
    predictions: Any,
    groups: str | Sequence[str] = (),
    coverage: float = 0.9,
    out: Place,
) -> "pd.DataFrame":
    """Correct the groups in which another model's forecasts are off, and save that as the run `out`.

    `predictions` is a path or a table with targets, forecasts and the columns that describe groups. `groups`
    names columns to repair and audit by name. `data.test_share` of the rows are not fitted but audited;
    the result is that audit, as `audit` returns it. `forecast(out, input=...)` repairs later forecasts.
    `coverage` is that of the columns `lower` and `upper`, if the forecasts are read from them.
    """
    check_coverage(coverage)
    changes = flatten(parse_overrides(overrides)) | ({"evaluation.groups": groups} if groups else {})
    if not DIAL_KEYS & changes.keys():
        changes["forecaster.a"] = 1.0
    config, run = config_for(None, changes, repairing=True), RunFolder(Location.of(out))
    with opened(predictions, config) as (source, staged), locked(run.root):
        from lightning_ccf.forecaster.repair.given_run import repair_given

        run.claim(config, source.fingerprint, also={"verb": "repair"})
        mend(run, task_for(config))
        try:
            with engine_for(config.scaling, source.size, [run.root, *staged]) as engine:
                findings = repair_given(source, config, run.root / "prepared", run.model, engine, coverage)
        except InputError:
            run.release_if_untrained()
            raise
        return written_audit(findings, run.root)
