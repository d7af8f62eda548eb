"""Runs a search's trials under Ray Tune, in reused actors.

The search keeps its own state, so Tune's goes to a temporary folder. A trial that falls behind is told to
end itself: one that Tune stopped would lose its model, and could leave its Ray Train workers holding CPUs.
"""

import io
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, Protocol

from ray import cloudpickle, tune
from ray.tune.search import Searcher

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import LccfError
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.ray.checks import worker_resources
from lightning_ccf.runtime.ray.nodes import live_nodes
from lightning_ccf.runtime.ray.tasks import portable

# Runs the trial with this number, and passes its interim scores to the callable, which waits for `judge`.
TrialFunction = Callable[[int, Callable[[Any], None]], None]

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_WARN_THRESHOLD_S": "600",
}
# An actor that only launches workers must leave them every CPU, and Tune has it ask for something.
_LAUNCHER: dict[str, float] = {"memory": 2**20}


class Schedule(Protocol):
    """Called on the driver."""

    @property
    def is_over(self) -> bool: ...

    def start(self) -> int | None: ...

    def judge(self, number: int, rung: Any) -> None: ...

    def collect(self, number: int) -> None: ...


def run_trials(schedule: Schedule, function: TrialFunction, scaling: ScalingConfig, most: int | None) -> None:
    needs = worker_resources(scaling)
    if scaling.max_workers > 1:
        room = sum(
            min(node["Resources"].get(name, 0) // n for name, n in needs.items()) for node in live_nodes()
        )
        most, needs = min(most or sys.maxsize, max(1, int(room) // scaling.min_workers)), _LAUNCHER
    searcher = _Searcher(schedule, most)
    trainable = _trainable(cloudpickle.dumps(function), scaling.threads or 1)
    with (
        tempfile.TemporaryDirectory(prefix="lccf-tune-") as scratch,
        environment(_TUNE_SETTINGS),
        # Tune's banner would point to that folder.
        redirect_stdout(io.StringIO()),
    ):
        results = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([needs])),
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
            run_config=tune.RunConfig(
                name="lccf",
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=scaling.max_failures),
            ),
        ).fit()
    if searcher.error is not None:
        raise searcher.error
    if results.errors:
        raise LccfError(
            f"A trial's process was lost more often than scaling.max_failures={scaling.max_failures} allows: "
            f"{' '.join(str(results.errors[0]).split())[:300]}\nThe same command again goes on from there."
        )


def _trainable(pickled: bytes, threads: int) -> Callable[[dict[str, int]], dict[str, Any]]:
    def trial(config: dict[str, int]) -> dict[str, Any]:
        try:
            import torch

            torch.set_num_threads(threads)
            pickle.loads(pickled)(config["number"], lambda rung: tune.report({"rung": pickle.dumps(rung)}))
        except Exception as error:
            # As a value, since Tune would run the trial again only to meet the same error.
            return {"rung": None, "failure": cloudpickle.dumps(portable(error))}
        return {"rung": None}

    return trial


class _Searcher(Searcher):
    def __init__(self, schedule: Schedule, most: int | None) -> None:
        super().__init__()
        self.error: Exception | None = None
        self._schedule = schedule
        self._most = most
        self._numbers: dict[str, int] = {}
        self._lost = False

    def suggest(self, trial_id: str) -> Any:
        if self.error is not None or self._lost or self._schedule.is_over:
            return Searcher.FINISHED
        if len(self._numbers) == self._most or (number := self._guarded(self._schedule.start)) is None:
            return None
        self._numbers[trial_id] = number
        return {"number": number}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if result.get("rung"):
            self._guarded(self._schedule.judge, self._numbers[trial_id], pickle.loads(result["rung"]))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        number = self._numbers.pop(trial_id)
        if error or result is None:
            self._lost = True
        elif "failure" in result:
            self.error = self.error or pickle.loads(result["failure"])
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
