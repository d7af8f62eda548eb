"""Two workers against one on a large log, and the index of a large model."""

import json
from itertools import pairwise

from benchmarks.markdown import row
from benchmarks.scale_logs import SIMULATED, Logs, emptied, prepared
from benchmarks.scale_meter import lccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.tasks import load_config, task_for

_SETTINGS = {"constraint.name": "none", "train.max_epochs": 2, "train.catch_up_epochs": 0}


def quickest_epoch(logs: Logs, count: int) -> tuple[float, float]:
    """Its wall seconds, with validation and checkpoint, and the best validation NDCG@10.

    A shared machine has slow spells of a minute, which would decide a ratio of single epochs.
    """
    data = prepared(logs.simulated(3 * 10**6, 3 * 10**5), SIMULATED)
    run = emptied(data.with_name(f"workers-{count}"))
    settings = _SETTINGS | {"data.path": data, "scaling.engine": "ray", "scaling.workers": count}
    settings |= {"train.max_epochs": 4}
    settings |= {"ranker.signals": "false", "evaluation.max_users": 500, "evaluation.probe_users": 0}
    lccf("train", "recommender", *(f"{key}={value}" for key, value in settings.items()), "--out", run)
    curve = json.loads((run / "checkpoints/base/result.json").read_text())["curve"]
    seconds = [later["seconds"] - earlier["seconds"] for earlier, later in pairwise(curve)]
    return min(seconds), max(epoch["validation/ndcg@10"] for epoch in curve)


def workers(logs: Logs) -> None:
    seconds, scores = zip(*(quickest_epoch(logs, count) for count in (2, 1)), strict=True)
    measure, ratio = "Wall seconds of an epoch on Ray, two workers against one", seconds[1] / seconds[0]
    row(measure, *(f"{each:.1f}" for each in seconds), f"{ratio:.2f} times faster", "1.7 times faster")
    row("The best validation NDCG@10", *(f"{each:.5f}" for each in scores), "", "the same")


def index(logs: Logs) -> None:
    """The learned ranker is what the run serves. The network alone leaves more to the index."""
    data = prepared(logs.simulated(10**7, 10**6), SIMULATED)
    settings, out = _SETTINGS | {"data.path": str(data)}, data.with_name("indexed")
    task, run = task_for(load_config("recommender", settings)), RunFolder(Location.of(out))
    data = Location.of(data)
    job, engine = FitJob.of(task, data, run.root), LocalEngine()
    job.run(engine, lambda at: None)
    job.save(task, data, run.model, engine)
    for name in ("learned", "network"):
        model = Recommender(run.model, data, load_config("recommender", settings | {"ranker.name": name}))
        built, found = model.measured_index()
        search = f"{built.probes} of {built.cells.nlist} cells, up to {built.candidates} candidates an item"
        for measure, key in (
            (f"The index's recall@10 for `{name}`; {built.size:,} items, {search}", "recall@10"),
            (f"The same, without the {built.common:,} commonest items", "rare_recall@10"),
        ):
            row(measure, f"{found[key]:.3f}", "", "", "0.95 or more")
        for measure, key in (
            ("Its speed from a history to a list, against exact ranking", "speed_up"),
            ("The same, less the encoding of the history, which both need", "ranking_speed_up"),
        ):
            row(measure, "", "", f"{found[key]:.1f} times faster", "20 times faster")
