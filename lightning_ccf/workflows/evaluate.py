"""`lccf evaluate`."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Split, Task
from lightning_ccf.data.log.config import SIDE_FILES
from lightning_ccf.data.reading.tables.snapshot import steady_tables
from lightning_ccf.running.opening import Place, open_run, with_absolute_paths
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.finishing import metrics_table, scores
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.formats import PREPARED
from lightning_ccf.store.run_folder import RunFolder, refuse_other_files
from lightning_ccf.tasks import task_for
from lightning_ccf.workflows.prepare import check_input, ensure_prepared, given_prepared, stored_size

if TYPE_CHECKING:
    import pandas as pd

_SCORING_KEYS = ("data.", "evaluation.", "scaling.", "constraint.rule", "ranker.name")
_LEAVE_THE_SPLIT = (*SIDE_FILES, "truth_path", "max_rejected_share")


@steady_tables()
def evaluate(
    run: Place, overrides: Overrides = (), *, out: Place | None = None, trust_code: bool = False
) -> "pd.DataFrame":
    """Score a saved model again, or on other data when a `data.*` key is given. The run is not changed.

    Row-level results go into the folder `out`. `trust_code` allows a custom backbone to be imported.
    """
    folder, task = open_run(run, overrides, trust_code)
    keys = flatten(parse_overrides(overrides))
    if fixed := [key for key in keys if not key.startswith(_SCORING_KEYS)]:
        raise InputError(
            f"{fixed[0]} was settled in training and cannot change a saved model. "
            "evaluate takes keys under data, evaluation and scaling."
        )
    summary = None
    if data_keys := [key for key in keys if key.startswith("data.")]:
        task = _on_other_data(task, folder, data_keys, trust_code)
        summary = check_input(task)
    else:
        PREPARED.read_manifest(folder.prepared)
    size = summary.size if summary else stored_size(folder.prepared)
    rows_out = Location.of(out) if out else None
    if rows_out:
        refuse_other_files(rows_out, rows_out.children())
    splits: tuple[Split, ...] = ("validation", "test")
    with (
        engine_for(task.config.scaling, size, [folder.model]) as engine,
        _scratch(folder, shared=not isinstance(engine, LocalEngine)) as scratch,
    ):
        prepared = ensure_prepared(task, summary, scratch, engine) if summary else folder.prepared
        evaluations = {
            split: task.evaluate(folder.model, prepared, split, engine, rows_out) for split in splits
        }
    return metrics_table(
        {"task": task.config.task, **scores(evaluations), "workers": task.config.scaling.max_workers}
    )


def _on_other_data(task: Task, run: RunFolder, keys: list[str], trust_code: bool) -> Task:
    """Refuses what would turn the run's training rows into test rows."""
    config = with_absolute_paths(task.config)
    if PREPARED.is_at(run.prepared):
        # The seeds of a comparison share one split.
        seed = PREPARED.read_manifest(run.prepared)["settings"].get("seed", config.seed)
        config = config.model_copy(update={"seed": seed})
    task, trained = task_for(config, trust_code), run.settings()["data"]
    added = [key for key in keys if key.removeprefix("data.") in SIDE_FILES]
    if added and (prepared := given_prepared(task)):
        raise InputError(
            f"{added[0]} cannot be added to the prepared {prepared}. Set data.path to the raw data."
        )
    if any(getattr(config.data, key, None) != trained.get(key) for key in ("path", "recommender")):
        say(
            "The data is split as the run's was, and its validation and test rows are scored. That holds "
            "only if the model was not trained on them. To test on a whole file, give it as data.test_path."
        )
        return task
    if PREPARED.is_at(run.prepared) and PREPARED.read_manifest(run.prepared).get("split") == {
        "method": "update"
    }:
        raise InputError(
            f"{keys[0]} would prepare the run's data anew, and an updated run names only its newest events. "
            "To score it on later events, give them to `lccf update`. Or give the whole log as data.path."
        )
    for key, value in config.data.model_dump(mode="json").items():
        if value != trained.get(key, value) and (value is None or key not in _LEAVE_THE_SPLIT):
            raise InputError(
                f"data.{key} would read or split the run's own data anew, so that rows it was trained on "
                "could be scored. Train with that key, or give other rows as data.path or data.test_path."
            )
    return task


@contextmanager
def _scratch(run: RunFolder, shared: bool) -> Iterator[Location]:
    """A place for other data while it is scored. The run's folder is the one that all nodes can see."""
    parent = run.root if shared else Location.of(tempfile.gettempdir())
    scratch = parent / f".lccf-{uuid.uuid4().hex[:8]}"
    try:
        yield scratch
    finally:
        scratch.delete()
