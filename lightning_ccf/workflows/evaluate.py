"""`lccf evaluate`."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lightning_ccf.artifacts.run_folder import RunFolder
from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import PREPARED
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Split
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import task_for
from lightning_ccf.workflows.opening import Place, open_run, with_absolute_paths
from lightning_ccf.workflows.prepare import check_input, ensure_prepared, stored_size
from lightning_ccf.workflows.results import metrics_table, scores

if TYPE_CHECKING:
    import pandas as pd

_SCORING_KEYS = ("data.", "evaluation.", "scaling.", "constraint.rule")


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
    if any(key.startswith("data.") for key in keys):
        task = task_for(with_absolute_paths(task.config), trust_code)
        summary = check_input(task)
    else:
        PREPARED.read_manifest(folder.prepared)
    size = summary.size if summary else stored_size(folder.prepared)
    rows_out = Location.of(out) if out else None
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
        {"task": task.config.task, **scores(evaluations), "workers": task.config.scaling.workers}
    )


@contextmanager
def _scratch(run: RunFolder, shared: bool) -> Iterator[Location]:
    """A place for other data while it is scored. The run's folder is the one that all nodes can see."""
    parent = run.root if shared else Location.of(tempfile.gettempdir())
    scratch = parent / f".lccf-{uuid.uuid4().hex[:8]}"
    try:
        yield scratch
    finally:
        scratch.delete()
