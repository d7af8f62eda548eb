"""`lccf update`."""

import os
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.update_task import UpdateTask, settings_after
from lightning_ccf.running.opening import Place, open_config, open_run
from lightning_ccf.store.migrations.configs import stamped
from lightning_ccf.store.run_folder import UPDATES, RunFolder
from lightning_ccf.workflows.prepare import given_prepared
from lightning_ccf.workflows.train import run_to_the_end

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ("data.", "train.", "evaluation.", "scaling.", "logging.", "ranker.name", "seed")
_SETTLED = ("data.path", "data.test_path", "data.positive_", "train.warm_start")


def update(
    run: Place, overrides: Overrides = (), *, data: Any, out: Place, trust_code: bool = False
) -> "pd.DataFrame":
    """Make the run `out` from a recommender's `run` and the events that followed it. `run` is not changed.

    `data` is the path of the new events, or a frame of them. Events that the log has already count once.
    The result is as `train`'s, and its test scores say how the earlier model did on the new events.
    """
    for key in flatten(parse_overrides(overrides)):
        if not key.startswith(_KEYS) or key.startswith(_SETTLED):
            raise InputError(f"{key} was settled when {run} was trained. To change it, train a new run.")
    earlier, trained = open_run(run, trust_code=trust_code)
    if not isinstance(trained.config, RecommenderConfig):
        raise InputError(
            f"{earlier.root} is a {trained.config.task}'s run, and only recommenders are updated."
        )
    folder, is_path = RunFolder(Location.of(out)), isinstance(data, str | os.PathLike)
    settings = with_overrides(settings_after(earlier), {"data.path": data if is_path else None})
    config: Any = open_config(
        stamped(settings), overrides, None if is_path else data, folder.root, settings
    ).config
    before = ScalingConfig(**earlier.settings().get("scaling", {})).model_dump(
        mode="json", exclude_defaults=True
    )
    given = flatten(parse_overrides(overrides))
    if left := [f"scaling.{key}={value}" for key, value in before.items() if f"scaling.{key}" not in given]:
        say(f"The update does not keep the run's {', '.join(left)}. Give such keys again if you want them.")
    task = UpdateTask(config, earlier=earlier)
    if given_prepared(task):
        raise InputError(f"{data} is a prepared data set. Give --data the new events as they were logged.")
    return run_to_the_end(task, folder, {UPDATES: task.served.fingerprint})
