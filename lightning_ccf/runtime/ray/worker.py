"""What each Ray Train worker runs."""

import io
import logging
import os
import pickle
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, redirect_stderr, suppress
from functools import partial
from typing import Any

import ray
import ray.train
import torch
from ray.exceptions import RayError
from torch.distributed import DistBackendError, DistNetworkError, DistStoreError

from lightning_ccf.core.task import Stage, Stream
from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.runtime.lightning.prefetch import with_models_here
from lightning_ccf.runtime.ray.nodes import this_node
from lightning_ccf.runtime.ray.ranks import ddp_options, join_ranks
from lightning_ccf.runtime.ray.relay import Failed, Order, Present, Started
from lightning_ccf.runtime.ray.resources import data_needs, data_tasks
from lightning_ccf.runtime.ray.streams import BatchStream
from lightning_ccf.runtime.ray.tasks import portable

_PASSING = (RayError, DistBackendError, DistNetworkError, DistStoreError, ConnectionError, TimeoutError)


def work(launch: dict[str, Any]) -> None:
    """The job comes pickled, so that Train's controller need not import what it refers to."""
    relay, rank = launch["relay"], ray.train.get_context().get_world_rank()
    relay.tell.remote(Started(rank, ray.get_runtime_context().get_node_id(), _log_file()))
    threading.Thread(target=_stand_by, args=(relay, rank), daemon=True).start()
    for handler in logging.getLogger().handlers:
        if handler.name == "console":
            handler.addFilter(_is_worth_relaying)
    try:
        with redirect_stderr(_Messages(relay)) if rank == 0 else nullcontext():
            _fit(pickle.loads(launch["job"]), relay)
    except Exception as error:
        relay.tell.remote(Failed(rank, ray.cloudpickle.dumps(portable(error)), isinstance(error, _PASSING)))
        # Train would end all workers now, before the driver has learnt whether one of them had died.
        ray.get(relay.wait_for.remote(Order.RAISE))
        raise


def _is_worth_relaying(record: logging.LogRecord) -> bool:
    """Train announces every report. Its log files keep those lines, and the user's terminal does without."""
    return record.levelno >= logging.WARNING or not record.pathname.startswith(ray.__path__[0])


def _fit(job: FitJob, relay: Any) -> None:
    from lightning_ccf.runtime.lightning.fit import fit_stages

    scaling, context = job.config.scaling, ray.train.get_context()
    torch.set_num_threads(scaling.threads or 1)
    # One worker has nothing to reduce, and DDP's hooks would only slow its steps.
    cluster = {}
    if context.get_world_size() > 1:
        join_ranks(scaling)
        cluster["cluster"] = ddp_options
    reporter = _Reporter(job, context.get_world_rank(), context.get_world_size())
    fit_stages(job, partial(_observe, relay), partial(_stream, job), on_epoch=reporter.add, **cluster)
    reporter.finish()


def _stream(job: FitJob, stage: Stage) -> Stream | None:
    scaling, context = job.config.scaling, ray.train.get_context()
    cpus = this_node()["Resources"]["CPU"]
    tasks = data_tasks(scaling, context.get_world_size(), context.get_local_world_size(), cpus)
    if not tasks:
        # Ray Data's tasks would take the workers' own CPUs, and stall all ranks each time that they did.
        return None
    rank = context.get_world_rank()
    stats = job.out / "logs" / stage.name / f"ray-data-rank{rank}.txt"
    stream = BatchStream(stage.name, tasks, data_needs(scaling), stats, rank)
    # A node's few CPUs select edits far more slowly than its GPU trains on them.
    return with_models_here(stream) if scaling.use_gpu and not scaling.places_batches else stream


class _Reporter:
    """Tells Ray Train of each epoch. A report waits for the controller's next poll, so a thread makes it."""

    def __init__(self, job: FitJob, rank: int, ranks: int) -> None:
        self._job, self._rank, self._ranks = job, rank, ranks
        self._thread = ThreadPoolExecutor(1, "lccf-report")
        self._reports: list[Future[None]] = []

    def add(self, stage: Stage, scores: dict[str, float]) -> None:
        folder = self._job.folder(stage)
        # The stage's own folder, which is inside Train's: nothing is copied, and Train deletes nothing.
        # Train accepts it only on a file system that equals its own, as two S3 clients need not.
        filesystem = ray.train.get_context().get_storage().storage_filesystem
        checkpoint = ray.train.Checkpoint(folder.path, filesystem) if self._rank == 0 else None
        metrics = {"stage": stage.name, "workers": self._ranks, **scores}
        in_place = ray.train.CheckpointUploadMode.NO_UPLOAD
        self._reports.append(
            self._thread.submit(ray.train.report, metrics, checkpoint, checkpoint_upload_mode=in_place)
        )

    def finish(self) -> None:
        for report in self._reports:
            report.result()


def _log_file() -> str | None:
    with suppress(OSError):
        return os.readlink("/proc/self/fd/2")
    return None


def _stand_by(relay: Any, rank: int) -> None:
    """Answers the driver while the training thread may be stuck in a collective."""
    with suppress(RayError):
        ray.get(relay.wait_for.remote(Order.ROLL_CALL))
        relay.tell.remote(Present(rank))
        ray.get(relay.wait_for.remote(Order.LEAVE))
    os._exit(1)


def _observe(relay: Any, progress: Progress) -> bool:
    """A stage ends only between epochs, so only there does the worker wait for the driver's answer."""
    if progress.scores is None:
        relay.tell.remote(progress)
        return False
    return bool(ray.get(relay.ask.remote(progress)))


class _Messages(io.TextIOBase):
    def __init__(self, relay: Any) -> None:
        self._relay = relay

    def write(self, text: str) -> int:
        self._relay.tell.remote(text)
        return len(text)
