"""Runs a job's stages under Ray Train, and launches it again after a worker or a node is lost."""

import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import say, say_relayed
from lightning_ccf.runtime.environment import TRAIN_SETTINGS, environment
from lightning_ccf.runtime.job import FitJob, Observer, Progress
from lightning_ccf.runtime.ray.checks import worker_resources
from lightning_ccf.runtime.ray.nodes import on_this_node
from lightning_ccf.runtime.ray.relay import Relay
from lightning_ccf.runtime.ray.trainer import PLACEMENT_MINUTES, torch_trainer

_POLL_SECONDS = 0.25
_REMINDER_SECONDS = 45
_ABORT_SECONDS = 15
# What the survivors of a lost worker see: torch's collectives raise a plain RuntimeError.
_MAY_BE_A_FAULT = (RuntimeError, OSError, RayError)


def fit_on_workers(job: FitJob, scaling: ScalingConfig, observer: Observer) -> None:
    stopping: set[str] = set()
    for failures in range(scaling.max_failures + 1):
        fault = _Launch(scaling, observer, stopping).run(job)
        if fault is None:
            return
        if failures < scaling.max_failures:
            say(
                f"A worker was lost ({_in_short(fault)}). Starting again from the last checkpoint "
                f"(restart {failures + 1} of {scaling.max_failures})."
            )
    details = "".join(getattr(fault, "__notes__", ()))
    raise LccfError(
        f"Training failed, and scaling.max_failures={scaling.max_failures} allows no further restart: "
        f"{_in_short(fault)}{details}\nThe same command again goes on from the last checkpoint."
    ) from fault


def _in_short(error: BaseException | None) -> str:
    error = next(iter(getattr(error, "worker_failures", {}).values()), error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


class _Launch:
    """Train runs in a thread, so that the observer and Ctrl-C stay with the caller's."""

    def __init__(self, scaling: ScalingConfig, observer: Observer, stopping: set[str]) -> None:
        self._scaling = scaling
        self._observer = observer
        self._stopping = stopping
        self._relay: Any = Relay.options(label_selector=on_this_node()).remote()
        self._controller: Any = None  # A reference to the handle of Train's controller.
        self._worker_errors: list[Exception] = []
        self._train_error: BaseException | None = None
        self._remind_at: float | None = time.monotonic() + _REMINDER_SECONDS

    def run(self, job: FitJob) -> BaseException | None:
        """Returns a fault that another launch may get past, and raises what it would only meet again."""
        settings = {**TRAIN_SETTINGS, "RAY_CHDIR_TO_TRIAL_DIR": "0"}
        with tempfile.TemporaryDirectory(prefix="lccf-train-") as scratch, environment(settings):
            trainer = torch_trainer(job, self._scaling, self._relay, Path(scratch))
            thread = threading.Thread(target=self._train, args=(trainer,), daemon=True)
            thread.start()
            try:
                while thread.is_alive():
                    self._handle_events(_POLL_SECONDS)
                self._handle_events(0)
            finally:
                if thread.is_alive():
                    self._abort(thread)
                ray.kill(self._relay)
        for error in self._worker_errors:
            if not isinstance(error, _MAY_BE_A_FAULT):
                raise error
        if isinstance(getattr(self._train_error, "controller_failure", None), WorkerGroupStartupTimeoutError):
            raise LccfError(
                f"The cluster had no room for the workers in {PLACEMENT_MINUTES} minutes. Free or add "
                "nodes, or lower scaling.workers. The same command again resumes."
            )
        return self._train_error and next(iter(self._worker_errors), self._train_error)

    def _train(self, trainer: Any) -> None:
        try:
            trainer.fit()
        except BaseException as error:
            self._train_error = error

    def _handle_events(self, wait_seconds: float) -> None:
        for event in ray.get(self._relay.events.remote(wait_seconds)):
            if isinstance(event, list):
                (self._controller,) = event
                continue
            self._remind_at = None
            if isinstance(event, Progress):
                self._observe(event)
            elif isinstance(event, Exception):
                self._worker_errors.append(event)
            else:
                say_relayed(event)
        if self._remind_at is not None and time.monotonic() > self._remind_at:
            self._remind_at += _REMINDER_SECONDS
            self._remind()

    def _observe(self, progress: Progress) -> None:
        if self._observer(progress):
            self._stopping.add(progress.stage)
        if progress.scores is not None:
            self._relay.answer.remote(progress.stage in self._stopping)

    def _remind(self) -> None:
        free, total = ray.available_resources(), ray.cluster_resources()
        counts = ", ".join(
            f"{amount * self._scaling.min_workers:g} {name} needed, "
            f"{free.get(name, 0):g} of {total.get(name, 0):g} free"
            for name, amount in worker_resources(self._scaling).items()
        )
        say(f"Waiting for the workers to start: {counts}.")

    def _abort(self, thread: threading.Thread) -> None:
        """Free the workers' resources, and see that no thread is inside Ray when it shuts down."""
        deadline = time.monotonic() + 2 * _ABORT_SECONDS
        while self._controller is None and thread.is_alive() and time.monotonic() < deadline:
            events = ray.get(self._relay.events.remote(_POLL_SECONDS))
            self._controller = next((event[0] for event in events if isinstance(event, list)), None)
        if self._controller is not None:
            with suppress(RayError):
                controller = ray.get(self._controller, timeout=_ABORT_SECONDS)
                ray.wait([controller.abort.remote()], timeout=_ABORT_SECONDS)
                ray.kill(controller)
        thread.join(_ABORT_SECONDS)
