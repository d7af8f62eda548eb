"""Runs a search's trials under Ray Tune, in reused actors.

The search resumes from its own records, so each launch is a new Tune experiment.
"""

import base64
import io
import pickle
import tempfile
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any, Protocol

from ray import cloudpickle, tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from lightning_ccf.core.config import RunConfig, ScalingConfig
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.ray.capacity import Wait
from lightning_ccf.runtime.ray.resources import worker_needs
from lightning_ccf.runtime.ray.storage import filesystem_for_ray
from lightning_ccf.runtime.ray.tasks import portable
from lightning_ccf.runtime.ray.tune_adapters import GentleScheduler

# Runs the trial with this number and returns its outcome. It passes each epoch's scores to the callable,
# which returns once the driver has judged them.
TrialFunction = Callable[[int, Callable[[dict[str, Any]], None]], dict[str, Any]]

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "30",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_WARN_THRESHOLD_S": "600",
}
# An actor that only launches workers must leave them every CPU, and Tune has it ask for something.
_LAUNCHER: dict[str, float] = {"memory": 2**20}


class Schedule(Protocol):
    """Called on the driver."""

    config: RunConfig
    goal: Goal

    @property
    def is_over(self) -> bool: ...

    def start(self) -> int | None: ...

    def searched_values(self, number: int) -> dict[str, Any]: ...

    def judge(self, number: int, scores: Mapping[str, Any]) -> None: ...

    def stop(self, number: int) -> None: ...

    def collect(self, number: int) -> None: ...


def run_trials(schedule: Schedule, function: TrialFunction, folder: Location, scheduler: Any = None) -> None:
    """`folder` gets an experiment for each launch. `scheduler` is a Ray Tune scheduler of the user's."""
    scaling, goal = schedule.config.scaling, schedule.goal
    searcher = _Searcher(schedule)
    trainable = _trainable(cloudpickle.dumps(function), scaling.threads or 1)
    # Tune prints a banner even when it is told to be silent.
    with environment(_TUNE_SETTINGS), redirect_stdout(io.StringIO()):
        results = tune.Tuner(
            tune.with_resources(trainable, _trial_resources(scaling)),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler and GentleScheduler(scheduler, goal, schedule.stop),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=_name,
                trial_dirname_creator=_name,
            ),
            run_config=tune.RunConfig(
                name=f"{len(folder.children()):03d}",
                storage_path=folder.path,
                storage_filesystem=filesystem_for_ray(folder),
                verbose=0,
                callbacks=[JsonLoggerCallback(), _WaitForRoom(scaling)],
                # Once more than the trial may, so that it can record having died too often.
                failure_config=tune.FailureConfig(max_failures=scaling.max_failures + 1),
            ),
        ).fit()
    if searcher.error is not None:
        raise searcher.error
    if results.errors:
        raise LccfError(
            f"A trial's process was lost more often than scaling.max_failures={scaling.max_failures} allows: "
            f"{' '.join(str(results.errors[0]).split())[:300]}\nThe same command again goes on from there."
        )


def _name(trial: Any) -> str:
    return f"trial_{trial.config['trial']:03d}"


def _trial_resources(scaling: ScalingConfig) -> Any:
    if not scaling.fits_one_process:
        return tune.PlacementGroupFactory([_LAUNCHER])
    needs = worker_needs(scaling)
    labels = {"bundle_label_selector": [needs.labels]} if needs.labels else {}
    return tune.PlacementGroupFactory([needs.resources], **labels)


def _trainable(pickled: bytes, threads: int) -> Callable[[dict[str, Any]], None]:
    def trial(config: dict[str, Any]) -> None:
        try:
            import torch

            torch.set_num_threads(threads)
            outcome = pickle.loads(pickled)(config["trial"], tune.report)
        except Exception as error:
            # As a value, since Tune would run the trial again only to meet the same error.
            tune.report({"failure": base64.b64encode(cloudpickle.dumps(portable(error))).decode()})
            return
        # The model is in the trial's folder already, so Tune's checkpoint only points there.
        with tempfile.TemporaryDirectory() as pointer:
            checkpoint = tune.Checkpoint.from_directory(pointer)
            checkpoint.set_metadata({"run": outcome["run"]})
            tune.report(outcome, checkpoint=checkpoint)

    return trial


class _WaitForRoom(tune.Callback):
    """Tune would wait for ever, and without a word, for a node that never comes."""

    def __init__(self, scaling: ScalingConfig) -> None:
        self._scaling = scaling
        self._wait: Wait | None = None

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        states = {trial.status for trial in trials}
        if "RUNNING" in states or "PENDING" not in states:
            self._wait = None
            return
        self._wait = self._wait or Wait(self._scaling, f"a trial of {worker_needs(self._scaling)}")
        self._wait.go_on()


class _Searcher(Searcher):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.error: Exception | None = None
        self._schedule = schedule
        self._numbers: dict[str, int] = {}
        self._lost = False

    def suggest(self, trial_id: str) -> Any:
        if self.error is not None or self._lost or self._schedule.is_over:
            return Searcher.FINISHED
        if self._is_full() or (number := self._guarded(self._schedule.start)) is None:
            return None
        self._numbers[trial_id] = number
        return {"trial": number, **self._schedule.searched_values(number)}

    def _is_full(self) -> bool:
        scaling, most = self._schedule.config.scaling, self._schedule.config.tune.parallel
        if most is None and not scaling.fits_one_process:
            # Tune sees only the launchers, so the room for their workers is counted here.
            most = max(1, worker_needs(scaling).room() // scaling.max_workers)
        return most is not None and len(self._numbers) >= most

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "epoch" in result:
            self._guarded(self._schedule.judge, self._numbers[trial_id], result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        number = self._numbers.pop(trial_id)
        if error or result is None:
            self._lost = True
        elif "failure" in result:
            self.error = self.error or pickle.loads(base64.b64decode(result["failure"]))
        else:
            self._guarded(self._schedule.collect, number)

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Tune would bury the error's message in its own. Running trials are left to end."""
        try:
            return step(*arguments)
        except LccfError as error:
            self.error = self.error or error
            return None

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher for a restore that never happens here.
        return {name: value for name, value in vars(self).items() if name != "_schedule"}

    def save(self, checkpoint_path: str) -> None:
        with open(checkpoint_path, "wb"):
            pass
