"""`lccf update`."""

import os
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.forecaster import update_task as of_forecaster
from lightning_ccf.recommender import update_task as of_recommender
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.running.opening import Place, open_config, open_run
from lightning_ccf.store.migrations.configs import stamped
from lightning_ccf.store.promoted import PromotedFolder
from lightning_ccf.store.run_folder import UPDATES, RunFolder
from lightning_ccf.workflows.prepare import given_prepared
from lightning_ccf.workflows.train import run_to_the_end

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ("data.", "train.", "evaluation.", "scaling.", "logging.", "ranker.name", "seed")
_READING = (f"data.{key}" for key in (*SourceConfig.model_fields, "ignore"))
_FORECASTER_KEYS = (*_READING, "train.", "evaluation.", "scaling.", "logging.")
_SETTLED = ("data.path", "data.test_path", "data.positive_", "train.warm_start")


def update(
    run: Place, overrides: Overrides = (), *, data: Any, out: Place, trust_code: bool = False
) -> "pd.DataFrame":
    """Make the run `out` from `run` and the events or rows that followed it. `run` is not changed.

    `data` is their path, or a frame of them. Those that the run has already count once.
    The result is as `train`'s, and its test scores say how the earlier model did on the new ones.
    """
    folder, is_path = RunFolder(Location.of(out)), isinstance(data, str | os.PathLike)
    earlier, trained = open_run(_begun_from(run, folder), trust_code=trust_code)
    is_recommender = isinstance(trained.config, RecommenderConfig)
    for key in flatten(parse_overrides(overrides)):
        if not key.startswith(_KEYS if is_recommender else _FORECASTER_KEYS) or key.startswith(_SETTLED):
            raise InputError(f"{key} was settled when {run} was trained. To change it, train a new run.")
    settings = with_overrides(
        (of_recommender if is_recommender else of_forecaster).settings_after(earlier),
        {"data.path": data if is_path else None},
    )
    config: Any = open_config(
        stamped(settings), overrides, None if is_path else data, folder.root, settings
    ).config
    before = ScalingConfig(**earlier.settings().get("scaling", {})).model_dump(
        mode="json", exclude_defaults=True
    )
    given = flatten(parse_overrides(overrides))
    if left := [f"scaling.{key}={value}" for key, value in before.items() if f"scaling.{key}" not in given]:
        say(f"The update does not keep the run's {', '.join(left)}. Give such keys again if you want them.")
    task = (of_recommender.UpdateTask if is_recommender else of_forecaster.ForecasterUpdate)(
        config, earlier=earlier
    )
    if given_prepared(task):
        raise InputError(f"{data} is a prepared data set. Give --data the new rows as they were logged.")
    return run_to_the_end(task, folder, {UPDATES: fingerprint_of(earlier)})


def fingerprint_of(run: RunFolder) -> str:
    return (of_recommender if run.settings()["task"] == "recommender" else of_forecaster).fingerprint_of(run)


def _begun_from(run: Place, out: RunFolder) -> Place:
    """The same command again goes on from the same model, although a promotion may have replaced that."""
    begun = out.updates
    copies = PromotedFolder(Location.of(run)).copies() if begun else []
    return next((each.address for each in copies if fingerprint_of(RunFolder(each)) == begun), run)
