"""Two workers against one on a large log, and the index of the model that results."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.markdown import row
from benchmarks.scale_logs import SIMULATED, Logs, emptied, prepared
from benchmarks.speed_clock import Wrapped
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Schedule
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks

_GOAL = "ndcg@10"
_LOOKS = 4
_NEAR_ENOUGH = 0.95
_SETTINGS = {
    "constraint.name": "none",
    "train.max_epochs": 2,
    "train.catch_up_epochs": 0,
    # Among a million items few users have a hit, so a small sample's score would be noise.
    "evaluation.sample_users": 60_000,
}


@dataclass(frozen=True)
class _Watched(Wrapped):
    """Notes each step's (CPU seconds, wall seconds, targets), and the goal several times an epoch."""

    steps: list
    scores: dict

    def module(self, earlier):
        module, started = self.stage.module(earlier), []

        def start(*_):
            started[:] = time.process_time(), time.monotonic()

        def step_ends(_, batch, index):
            spent = np.subtract((time.process_time(), time.monotonic()), started).tolist()
            self.steps.append((*spent, len(batch.targets.items)))
            data = module.trainer.datamodule
            if (index + 1) * _LOOKS // data.steps_in_epoch > index * _LOOKS // data.steps_in_epoch:
                with torch.no_grad():
                    for users in data.val_dataloader():
                        module.update_validation(users)
                self.scores[len(self.steps)] = module.finish_validation()[_GOAL]
            start()

        module.on_train_epoch_start, module.on_train_batch_end = start, step_ends
        return module

    def schedule(self, earlier):
        return Schedule(self.config.train.max_epochs, validated=False)


def _train(settings: dict, out: Path) -> tuple[list, dict]:
    task, steps, scores = task_for(load_config("recommender", settings)), [], {}
    (stage,) = task.stages(Location.of(settings["data.path"]))
    fit_on_these_ranks(FitJob(task.config, [_Watched(stage, steps, scores)], Location.of(out)))
    return steps, scores


@dataclass(frozen=True)
class _Timed:
    """`seconds` [looks, 2] are the CPU and wall seconds of all steps before each of the `scores`."""

    scores: np.ndarray
    seconds: np.ndarray
    targets: int

    @classmethod
    def run(cls, ranks: int, settings: dict, out: Path) -> "_Timed":
        """Ranks wait for each other at every step, so a step takes the CPU seconds of its slowest rank."""
        results = on_ranks(ranks, _train, settings | {"scaling.workers": ranks}, emptied(out), timeout=None)
        steps, scores = np.array([each for each, _ in results]), results[0][1]
        seconds = steps[..., :2].max(0).cumsum(0)[np.array(list(scores)) - 1]
        curve = ", ".join(
            f"{at:.0f} CPU s {score:.5f}" for at, score in zip(seconds[:, 0], scores.values(), strict=True)
        )
        print(f"{ranks} worker(s): {curve}", file=sys.stderr)
        return cls(np.array(list(scores.values())), seconds, steps[..., 2].sum())

    def seconds_to(self, goal: float) -> np.ndarray:
        return (
            self.seconds[np.argmax(self.scores >= goal)] if self.scores.max() >= goal else np.full(2, np.inf)
        )


def _one_worker(logs: Logs) -> tuple[dict, Path]:
    data = prepared(logs.simulated(10**7, 10**6), SIMULATED)
    return _SETTINGS | {"data.path": str(data)}, data.with_name("one-worker")


def workers(logs: Logs) -> None:
    settings, out = _one_worker(logs)
    two = _Timed.run(2, settings, out.with_name("two-workers"))
    emptied(out.with_name("two-workers"))
    one = _Timed.run(1, settings, out)
    row(
        "Best validation NDCG@10, two workers and one",
        *(f"{run.scores.max():.5f}" for run in (two, one)),
        "",
        "",
    )
    goal = _NEAR_ENOUGH * one.scores.max()
    for clock, name in enumerate(("CPU", "wall")):
        ours, other = (run.seconds_to(goal)[clock] for run in (two, one))
        measure = f"Two workers to {_NEAR_ENOUGH:.0%} of one worker's best, {name} seconds"
        row(measure, f"{ours:.0f}", f"{other:.0f}", f"{ours / other:.2f}", "at most 0.6")
        rates = [run.targets / run.seconds[-1, clock] for run in (two, one)]
        measure = f"Targets a {name} second, two workers against one"
        row(measure, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.2f}", "1.7 or more")


def index(logs: Logs) -> None:
    """The learned ranker is what the run serves. The network alone leaves more to the index."""
    settings, out = _one_worker(logs)
    task, run = task_for(load_config("recommender", settings)), RunFolder(Location.of(out))
    data = Location.of(settings["data.path"])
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
