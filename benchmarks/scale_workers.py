"""Two workers against one on a large log, and the index of the model that results."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.markdown import row
from benchmarks.scale_logs import SIMULATED, Logs, emptied, prepared
from benchmarks.speed_clock import Wrapped
from lightning_ccf.artifacts.run_folder import RunFolder
from lightning_ccf.core.formats import MODEL
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.ranking import top_items
from lightning_ccf.recommender.serving.filters import Filtered
from lightning_ccf.recommender.serving.index import recall_of
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks

_GOAL = "validation/ndcg@10"
# A lighter network than the default, beside which the ranks' exchange weighs more.
_SETTINGS = {
    "backbone.name": "gru4rec",
    "backbone.fields": [],
    "loss.negatives": 256,
    "constraint.name": "none",
    "train.max_epochs": 1,
    "train.catch_up_epochs": 0,
    "evaluation.sample_users": 4000,
}


@dataclass(frozen=True)
class _Marked(Wrapped):
    """Notes (CPU seconds, wall seconds, targets) after each step, and with 0 targets around validation."""

    marks: list

    def module(self, earlier):
        module = self.stage.module(earlier)

        def mark(_=None, batch=None, *__):
            self.marks.append(
                (time.process_time(), time.monotonic(), len(batch.targets.items) if batch else 0)
            )

        module.on_train_start = module.on_train_batch_end = module.on_validation_end = mark
        return module


def _train(settings: dict, out: Path, goal: float) -> tuple[list, list]:
    task, marks = task_for(load_config("recommender", settings)), []
    (stage,) = task.stages(Location.of(settings["data.path"]))
    job = FitJob(task.config, [_Marked(stage, marks)], Location.of(out))
    fit_on_these_ranks(job, lambda at: at.scores is not None and at.scores[_GOAL] >= goal)
    return marks, [epoch[_GOAL] for epoch in job.results()[stage.name]["curve"]]


def _timed(ranks: int, settings: dict, out: Path, goal: float = np.inf) -> dict:
    """Ranks wait for each other at every step, so a step takes the CPU seconds of its slowest rank."""
    results = on_ranks(ranks, _train, settings | {"scaling.workers": ranks}, emptied(out), goal, timeout=None)
    marks = np.array([each for each, _ in results])
    spans, targets = np.diff(marks[..., :2], axis=1).max(0), marks[:, 1:, 2].sum(0)
    ends = np.cumsum(spans, axis=0)[targets == 0]
    return {"scores": results[0][1], "ends": ends, "rates": targets.sum() / spans[targets > 0].sum(0)}


def _one_worker(logs: Logs) -> tuple[dict, Path]:
    data = prepared(logs.simulated(10**7, 10**6), SIMULATED)
    return _SETTINGS | {"data.path": str(data)}, data.with_name("one-worker")


def workers(logs: Logs) -> None:
    settings, out = _one_worker(logs)
    one = _timed(1, settings, out)
    (goal,) = one["scores"]
    two = _timed(2, settings | {"train.max_epochs": 2}, out.with_name("two-workers"), goal)
    emptied(out.with_name("two-workers"))
    scores = ([f"{score:.4f}" for score in run["scores"]] for run in (two, one))
    row("Validation NDCG@10 after each epoch, two workers and one", *map(", ".join, scores), "", "")
    for clock, name in enumerate(("CPU", "wall")):
        ours = two["ends"][-1, clock] if two["scores"][-1] >= goal else np.inf
        other, rates = one["ends"][-1, clock], (two["rates"][clock], one["rates"][clock])
        measure = f"Two workers to the NDCG@10 of one worker's epoch, {name} seconds"
        row(measure, f"{ours:.0f}", f"{other:.0f}", f"{ours / other:.2f}", "at most 0.6")
        measure = f"Targets a {name} second, two workers against one"
        row(measure, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.2f}", "1.7 or more")


def index(logs: Logs) -> None:
    """The mixture is what the run serves. The network alone leaves more to the index."""
    settings, out = _one_worker(logs)
    task, run = task_for(load_config("recommender", settings)), RunFolder(Location.of(out))
    data = Location.of(settings["data.path"])
    job, engine = FitJob(task.config, task.stages(data), run.root), LocalEngine()
    engine.fit(job, lambda at: None)
    if not MODEL.is_at(run.model):
        task.save(data, job.weights(), run.model, engine)
    for name in ("mixture", "network"):
        model = Recommender(run.model, data, load_config("recommender", settings | {"ranker.name": name}))
        built, found = model.measured_index()
        items = f"{built.size:,} items, {built.probes} of {built.cells.nlist} cells visited"
        row(
            f"The index's recall@10 for the {name}; {items}",
            f"{found['recall@10']:.3f}",
            "",
            "",
            "0.95 or more",
        )
        row(
            "Its speed, against exact ranking",
            "",
            "",
            f"{found['speed_up']:.1f} times faster",
            "20 times faster",
        )
    users = model.log.sequences(0, 256)
    scores, nothing = model.scorer.scores(users), Pairs.of(users.only(users.items < 0))
    rare = np.arange(built.size) >= built.common
    lists = (
        built.top_items(scores, 10, nothing, rare)[0],
        top_items(Filtered(scores, rare), built.size, 10, nothing)[0],
    )
    row(
        f"The network's recall@10 without the {built.common:,} commonest items",
        f"{recall_of(*lists):.3f}",
        "",
        "",
        "",
    )
