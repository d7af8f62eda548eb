"""`load`: a saved model, ready to answer requests."""

from typing import Any

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.forecaster.config import APPLIED_LATER
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.running.forecaster_inputs import DIAL_KEYS
from lightning_ccf.running.opening import Place, open_run
from lightning_ccf.runtime.checkpoint_links import linked_run
from lightning_ccf.store.run_folder import RunFolder

_SERVING_KEYS = (
    "evaluation.do_alpha",
    "evaluation.do_n",
    "evaluation.do_rule",
    "evaluation.exclude_seen",
    "constraint.rule",
    "ranker.name",
    "scaling.",
)
_FORECASTING_KEYS = (
    *(f"forecaster.{key}" for key in APPLIED_LATER),
    "data.fill_missing",
    "evaluation.",
    "scaling.",
)


def load(
    run: Place,
    overrides: Overrides = (),
    *,
    stock: Any = None,
    index: Place | None = None,
    trust_code: bool = False,
) -> Any:
    """A run's `Recommender` or `Forecaster`. It imports neither Ray nor Lightning.

    `run` may also be a checkpoint of `ray_result`, or its folder. `overrides` are those that `recommend` or
    `forecast` takes. `stock` holds the ids of the only items that a recommender may list. `index` is a folder
    that `export(run, index=True)` wrote; a recommender then ranks approximately, with it.
    Loading runs no code from the model. A custom backbone is imported only with `trust_code=True`.
    """
    folder, task = open_to_serve(linked_run(run), overrides, trust_code)
    if index is None and stock is None:
        return task.load(folder.model, folder.prepared)
    if not isinstance(task.config, RecommenderConfig):
        kind = "a stock list" if index is None else "an index"
        raise InputError(f"{run} is a {task.config.task}'s run, and only a recommender has {kind}.")
    from lightning_ccf.recommender.serving.predictor import Recommender

    place = None if index is None else Location.of(index)
    recommender = Recommender(folder.model, folder.prepared, task.config, index=place).pinned()
    recommender.set_stock(stock)
    return recommender


def open_to_serve(run: Any, overrides: Overrides, trust_code: bool) -> tuple[RunFolder, Task]:
    """As `open_run`, but a key that could not change an answer is refused."""
    folder = RunFolder.open(run)
    keys = _SERVING_KEYS if folder.settings()["task"] == "recommender" else _FORECASTING_KEYS
    changes = flatten(parse_overrides(overrides))
    if others := [key for key in changes if not key.startswith(keys)]:
        doing = "recommending" if keys is _SERVING_KEYS else "a loaded forecaster"
        named = ", ".join(key + "*" * key.endswith(".") for key in keys)
        raise InputError(f"{others[0]} has no bearing on {doing}. These do: {named}.")
    # The dial is set by one key or by the other.
    undialled = dict.fromkeys(DIAL_KEYS if changes.keys() & DIAL_KEYS else ())
    return open_run(folder.root.address, undialled | changes, trust_code)
