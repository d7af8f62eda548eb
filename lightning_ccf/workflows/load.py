"""`load`: a saved model, ready to answer requests."""

from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.running.opening import Place, open_run
from lightning_ccf.runtime.checkpoint_links import linked_run


def load(run: Place, *, index: Place | None = None, trust_code: bool = False) -> Any:
    """A run's `Recommender` or `Forecaster`. It imports neither Ray nor Lightning.

    `run` may also be a checkpoint of `ray_result`, or its folder.
    `index` is a folder that `export(run, index=True)` wrote; a recommender then ranks approximately, with it.
    Loading runs no code from the model. A custom backbone is imported only with `trust_code=True`.
    """
    folder, task = open_run(linked_run(run), trust_code=trust_code)
    if index is None:
        return task.load(folder.model, folder.prepared)
    if not isinstance(task.config, RecommenderConfig):
        raise InputError(f"{run} is a {task.config.task}'s run, and only a recommender has an index.")
    from lightning_ccf.recommender.serving.predictor import Recommender

    return Recommender(folder.model, folder.prepared, task.config, index=Location.of(index)).pinned()
