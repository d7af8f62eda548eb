"""The driver's part in a training under Ray Train: it tells what happens, and says when to give up."""

from contextlib import closing, suppress
from typing import Any, cast

import ray
from ray import cloudpickle
from ray.exceptions import RayError
from ray.util import placement_group_table, remove_placement_group

from lightning_ccf.core.errors import LccfError, WorkersLostError
from lightning_ccf.core.progress import say, say_relayed
from lightning_ccf.runtime.job import CHECKPOINTS, FitJob, Observer, Progress
from lightning_ccf.runtime.ray.capacity import Reservations, Wait, counted, most_workers
from lightning_ccf.runtime.ray.nodes import on_this_node
from lightning_ccf.runtime.ray.relay import Relay
from lightning_ccf.runtime.ray.resources import worker_needs
from lightning_ccf.runtime.ray.tasks import TASK_ENVIRONMENT
from lightning_ccf.runtime.ray.trainer import fit
from lightning_ccf.runtime.ray.worker import Lost, Started, in_short
from lightning_ccf.runtime.ray.worker_logs import save_logs

_POLL_SECONDS = 0.5
_START_SECONDS = 100
_END_SECONDS = 30
# These are Train's own files in its folder.
_REPORTS, _MARKER = "checkpoint_manager_snapshot.json", ".validate_storage_marker"


class Training:
    def __init__(self, job: FitJob, observer: Observer) -> None:
        self._job, self._scaling, self._observer = job, job.config.scaling, observer
        self._further = Reservations(worker_needs(self._scaling))
        self._workers: dict[int, Started] = {}
        self._stopping: set[str] = set()
        self._saved: tuple[str, int] | None = None
        self._failures = 0
        self._error: Exception | None = None
        self._wait: Wait | None = None

    def run(self) -> None:
        folder = self._job.out / CHECKPOINTS
        try:
            while not self._job.has_ended:
                # Train refuses a list of reports that was cut short, or that another release wrote.
                (folder / _REPORTS).delete()
                self._most, self._is_outgrown, self._wait = most_workers(self._scaling), False, None
                with closing(Relay()) as self._relay, closing(self._further):
                    reason = self._launch()
                if self._error is None and reason and not reason.startswith("WorkerGroupStartupTimeout"):
                    self._restarts_after(Lost(0, reason))
                if self._error is not None:
                    raise self._error
                if reason is None and not self._is_outgrown:
                    return
        finally:
            # A run without this folder counts as untrained, and a corrected command may take its place.
            with suppress(LccfError):
                if {entry.name for entry in folder.children()} <= {_REPORTS, _MARKER}:
                    folder.delete()

    def _launch(self) -> str | None:
        """Returns why Train gave up, if it did. It runs as a task, since cancelling one aborts a run."""
        job, task = self._job, ray.remote(num_cpus=0, max_retries=0, runtime_env=TASK_ENVIRONMENT)(fit)
        fitting: Any = task.options(label_selector=on_this_node()).remote(
            cloudpickle.dumps(job), job.config, job.out, self._most, self._relay
        )
        has_ended = False
        try:
            while not self._is_outgrown:
                has_ended = bool(ray.wait([fitting], timeout=0)[0])
                events = self._relay.events(_POLL_SECONDS * (not has_ended))
                for event in events:
                    self._handle(event)
                if has_ended:
                    return self._outcome(fitting)
                if not events:
                    self._mind_the_wait()
            say("The cluster has room for more workers. Starting again from the checkpoint just made.")
            return None
        finally:
            if not has_ended:
                self._relay.answer(False)  # Train's controller may be waiting for one.
                ray.cancel(fitting, recursive=False)
                if not ray.wait([fitting], timeout=_END_SECONDS)[0]:
                    ray.cancel(fitting, force=True, recursive=False)

    def _outcome(self, fitting: Any) -> str | None:
        try:
            return cast(str | None, ray.get(fitting))
        except RayError as error:
            # Train's controller has died. Without a dashboard, Ray would keep its workers' room.
            for worker in self._workers.values():
                remove_placement_group(worker.group)
            return in_short(getattr(error, "cause", None) or error)

    def _mind_the_wait(self) -> None:
        """Train would wait for ever, and without a word, for room that never comes."""
        if not any(placement_group_table(w.group)["state"] == "CREATED" for w in self._workers.values()):
            self._wait = self._wait or Wait.for_workers(self._scaling, _START_SECONDS)
            self._wait.go_on()

    def _handle(self, event: Progress | Started | Lost | Exception | str) -> None:
        match event:
            case Progress():
                self._observe(event)
            case Started():
                self._note_start(event)
            case Lost():
                self._relay.answer(self._restarts_after(event))
            case Exception():
                self._error = self._error or event
            case str():
                say_relayed(event)

    def _note_start(self, worker: Started) -> None:
        others = {rank: w for rank, w in self._workers.items() if w.group.id == worker.group.id}
        self._workers, self._wait, self._saved = others | {worker.rank: worker}, None, None
        if len(self._workers) == worker.ranks:
            workers = counted(worker.ranks, f"{'GPU' if self._scaling.use_gpu else 'CPU'} worker")
            nodes = counted(len({w.node for w in self._workers.values()}), "node")
            say(f"Training with {workers} on {nodes}.")
            self._further.close()
            self._further.ask(self._scaling.max_workers - self._most)

    def _observe(self, at: Progress) -> None:
        # Workers that are restarted must hear again that their stage is to end.
        if self._observer(at):
            self._stopping.add(at.stage)
        if self._saved not in (None, (at.stage, at.saved_steps)):
            self._failures, self._is_outgrown = 0, self._further.granted() > 0
        self._saved = (at.stage, at.saved_steps)
        if at.scores is not None:
            self._relay.answer(at.stage in self._stopping)

    def _restarts_after(self, lost: Lost) -> bool:
        self._further.close()
        last_words, allowed = save_logs(self._job.out, self._workers, lost.rank), self._scaling.max_failures
        self._failures += 1
        if self._error is None and self._failures > allowed:
            self._error = WorkersLostError(
                f"A worker was lost, and scaling.max_failures={allowed} allows no further restart without "
                f"progress: {lost.reason}\n{last_words}A worker that dies at the same place each time is "
                "usually out of memory. The same command again goes on from the last checkpoint."
            )
        if self._error is None:
            say(
                f"A worker was lost ({lost.reason[:200]}). Starting again from the last checkpoint "
                f"(restart {self._failures} of {allowed})."
            )
        return self._error is None
