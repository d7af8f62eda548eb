"""`lccf compare`."""

from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import ConfigSource, Overrides, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.running.opening import Place, open_config
from lightning_ccf.runtime.lightning.mlflow_logging import refuse_credentials
from lightning_ccf.search.comparison.arms import (
    planned_arms,
    runs_of,
    train_runs,
    tune_arms,
)
from lightning_ccf.search.tuning.trials import StageCache
from lightning_ccf.store.formats import PREPARED
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.tune import many_trainings, warn_of_searched

if TYPE_CHECKING:
    import pandas as pd


def compare(
    config: ConfigSource, overrides: Overrides = (), *, out: Place, data: Any = None
) -> "pd.DataFrame":
    """Tune each arm, train it under several seeds, and test it against the control. The same call resumes.

    The result is comparison.parquet, a row for each metric and arm. Its `attrs` are verdict.json: `summary`
    (the verdict in sentences), `control`, `main_metrics`, and what each of the `arms` was given and chose.
    """
    folder = Location.of(out)
    task = open_config(config, overrides, data, folder)
    plan = getattr(task.config, "compare", None)
    if plan is None:
        raise InputError(
            f"compare is for recommenders. For a {task.config.task}, use `lccf tune` and `lccf audit`."
        )
    if task.config.logging.mlflow_uri:
        refuse_credentials(task.config.logging)
        say("Warning: compare logs nothing to MLflow. To log an arm, train its file under arms/.")
    plan, spaces = planned_arms(task.config, plan, RunFolder(folder))
    searched = {key for space in spaces.values() if space and plan.trials > 1 for key in space.keys}
    for key in parse_overrides(overrides):
        if key in searched:
            warn_of_searched(key)
        elif key in ("tune.trials", "tune.space", "tune.limit"):
            say(f"Warning: {key} has no effect here. See compare.trials, and each arm's space.")
    # More seeds may be added to a finished comparison, so their number is not part of the claim.
    claimed = {
        "trials": plan.trials,
        "arms": {name: arm.model_dump(mode="json") for name, arm in plan.named_arms.items()},
        "spaces": {name: space.model_dump(mode="json") for name, space in spaces.items() if space},
    }
    with many_trainings(task, RunFolder(folder), "compare", claimed) as (prepared, engine):
        from lightning_ccf.search.comparison.findings import write_findings

        if not PREPARED.read_manifest(prepared)["splits"]["test"]["likes"]:
            raise InputError(
                "The test rows hold no like to find. Raise data.test_share, or set data.test_path."
            )
        goal = task.stages(prepared)[-1].goal.metric
        cache = StageCache(prepared, folder / "stages")
        arms = tune_arms(task.config, plan, spaces, cache, folder, engine)
        runs = runs_of(arms, plan.seeds, folder)
        train_runs(runs, cache, engine)
        table = write_findings(arms, runs, goal, task.config.plain(), folder)
    say(f"Report: {folder / 'report.html'}")
    return table
