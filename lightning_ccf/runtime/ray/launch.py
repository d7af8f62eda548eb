"""One group of Ray Train workers, from its start until it finishes, fails or makes way for a larger one."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import say, say_relayed
from lightning_ccf.runtime.environment import TRAIN_SETTINGS, environment
from lightning_ccf.runtime.job import FitJob, Observer, Progress
from lightning_ccf.runtime.ray.capacity import Reservations, counted
from lightning_ccf.runtime.ray.nodes import on_this_node
from lightning_ccf.runtime.ray.relay import Controller, Failed, Order, Present, Relay, Started
from lightning_ccf.runtime.ray.resources import worker_needs
from lightning_ccf.runtime.ray.trainer import torch_trainer
from lightning_ccf.runtime.ray.worker_logs import save_logs

_POLL_SECONDS = 0.25
_ROLL_CALL_SECONDS = 20
_END_SECONDS = 30
_SETTINGS = {
    **TRAIN_SETTINGS,
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # A new node may have a job's code to fetch first.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
}


@dataclass(frozen=True)
class Finished:
    pass


@dataclass(frozen=True)
class Outgrown:
    """The cluster has room for more workers, and a checkpoint has just been made."""


@dataclass(frozen=True)
class Lost:
    reason: str
    last_words: str


class Launch:
    """Train runs in a thread, so that the observer and Ctrl-C stay with the caller's."""

    def __init__(self, job: FitJob, workers: int, observer: Observer) -> None:
        # Whether the run got to a new checkpoint or a new stage.
        self.has_advanced = False
        self._job, self._size, self._observer = job, workers, observer
        self._relay: Any = Relay.options(label_selector=on_this_node()).remote()
        self._started: dict[int, Started] = {}
        self._present: set[int] = set()
        self._failures: list[Failed] = []
        self._controller: Controller | None = None
        self._train_error: BaseException | None = None
        self._saved: tuple[str, int] | None = None
        self._further: Reservations | None = None
        self._is_outgrown = False

    def run(self) -> Finished | Outgrown | Lost:
        """Raises an error that another launch would only meet again."""
        with environment(_SETTINGS), torch_trainer(self._job, self._size, self._relay) as trainer:
            self._thread = threading.Thread(target=self._train, args=(trainer,), daemon=True)
            self._thread.start()
            try:
                self._listen_until(lambda: bool(self._failures) or self._is_outgrown)
                if self._failures or self._train_error:
                    return self._diagnose()
                return Outgrown() if self._is_outgrown else Finished()
            finally:
                if self._further is not None:
                    self._further.release()
                self._end()

    def _train(self, trainer: Any) -> None:
        try:
            trainer.fit()
        except BaseException as error:
            self._train_error = error

    def _listen_until(self, condition: Callable[[], bool], seconds: float = float("inf")) -> None:
        """Or until Train has ended."""
        deadline, is_running = time.monotonic() + seconds, True
        while is_running and not condition() and time.monotonic() < deadline:
            is_running = self._thread.is_alive()
            for event in ray.get(self._relay.events.remote(_POLL_SECONDS * is_running)):
                self._handle(event)

    def _handle(self, event: Any) -> None:
        match event:
            case Progress():
                self._observe(event)
            case Started():
                self._note_start(event)
            case Failed():
                self._failures.append(event)
            case Present():
                self._present.add(event.rank)
            case Controller():
                self._controller = event
            case str():
                say_relayed(event)

    def _note_start(self, worker: Started) -> None:
        self._started[worker.rank] = worker
        if len(self._started) == self._size:
            scaling, nodes = self._job.config.scaling, {each.node for each in self._started.values()}
            workers = counted(self._size, f"{'GPU' if scaling.use_gpu else 'CPU'} worker")
            say(f"Training with {workers} on {counted(len(nodes), 'node')}.")
            self._further = Reservations(worker_needs(scaling), [1] * (scaling.max_workers - self._size))

    def _observe(self, at: Progress) -> None:
        stop = bool(self._observer(at))
        if self._saved not in (None, (at.stage, at.saved_steps)):
            self.has_advanced = True
            self._is_outgrown |= self._further is not None and self._further.granted() > 0
        self._saved = (at.stage, at.saved_steps)
        if at.scores is not None:
            self._relay.answer.remote(stop)

    def _diagnose(self) -> Lost:
        """A survivor of a dead worker sees a plain RuntimeError too. A roll call tells the two apart."""
        self._relay.order.remote(Order.ROLL_CALL)
        self._listen_until(lambda: len(self._present) == self._size, _ROLL_CALL_SECONDS)
        missing = [rank for rank in range(self._size) if rank not in self._present]
        # Train names the workers that it found dead. It then ends the others, which cannot answer either.
        dead = getattr(self._train_error, "worker_failures", {})
        last_words = save_logs(self._job.out, self._started, list(dead) or missing)
        self._relay.order.remote(Order.RAISE)
        self._thread.join(_END_SECONDS)
        for failure in self._failures:
            may_be_a_survivor = bool(missing) and isinstance(failure.error, RuntimeError | OSError)
            if not failure.passing and not may_be_a_survivor:
                raise _explained(failure, self._job)
        if dead:
            rank, error = next(iter(dead.items()))
            return Lost(
                f"rank {rank}: {_in_short(getattr(error, 'health_check_failure', error))}", last_words
            )
        if missing and self._failures:
            return Lost(f"rank {missing[0]} stopped answering", last_words)
        return Lost(_in_short(self._failures[0].error if self._failures else self._train_error), last_words)

    def _end(self) -> None:
        """Free the workers' resources, and see that no thread is inside Ray when it shuts down."""
        self._observer = lambda at: None
        self._listen_until(lambda: self._controller is not None or bool(self._started), _END_SECONDS)
        if self._thread.is_alive() and self._controller is not None:
            with suppress(RayError, AttributeError):
                controller = ray.get(self._controller.reference, timeout=_END_SECONDS)
                ray.wait([controller.abort.remote()], timeout=_END_SECONDS)
                ray.kill(controller)
        if self._thread.is_alive():
            for order in Order:
                self._relay.order.remote(order)
            self._thread.join(_END_SECONDS)
        ray.kill(self._relay)


def _explained(failure: Failed, job: FitJob) -> Exception:
    if not isinstance(failure.error, LccfError):
        failure.error.add_note(
            f"Rank {failure.rank} raised this, and would raise it again, so the run is not restarted. "
            f"The workers' logs are in {job.out / 'logs' / 'workers'}."
        )
    return failure.error


def _in_short(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
