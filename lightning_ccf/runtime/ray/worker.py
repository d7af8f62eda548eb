"""What each Ray Train worker runs."""

import io
import logging
import os
import pickle
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray
import ray.train
import torch
from ray.exceptions import RayError
from ray.util import get_current_placement_group
from torch.distributed import DistError

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.task import Stage, Stream
from lightning_ccf.runtime.checkpoint_links import link
from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.runtime.lightning.prefetch import with_models_here
from lightning_ccf.runtime.ray.nodes import this_node
from lightning_ccf.runtime.ray.ranks import ddp_options, join_ranks
from lightning_ccf.runtime.ray.relay import Relay
from lightning_ccf.runtime.ray.resources import data_needs, data_tasks
from lightning_ccf.runtime.ray.streams import BatchStream
from lightning_ccf.runtime.ray.tasks import portable

_RESIZE_SECONDS = 60
# In this time Train learns of a worker that died, and names it and not one that lost its connection.
_SURVIVOR_SECONDS = 2


@dataclass(frozen=True)
class Started:
    """`group` is the placement group, and `log` the file on that node that has the standard error."""

    rank: int
    ranks: int
    group: Any
    node: str
    log: str | None


@dataclass(frozen=True)
class Lost:
    rank: int
    reason: str


def work(launch: dict[str, Any]) -> None:
    """The job comes pickled, so that Train's controller need not import what it refers to."""
    relay, context = launch["relay"], ray.train.get_context()
    rank, node = context.get_world_rank(), ray.get_runtime_context().get_node_id()
    relay.tell(Started(rank, context.get_world_size(), get_current_placement_group(), node, _log_file()))
    for handler in logging.getLogger().handlers:
        if handler.name == "console":
            handler.addFilter(_is_worth_relaying)
    try:
        with redirect_stderr(_Messages(relay)) if rank == 0 else nullcontext():
            _fit(pickle.loads(launch["job"]), relay)
    except Exception as error:
        if _is_passing(error):
            time.sleep(_SURVIVOR_SECONDS)
            raise
        own = portable(error)
        if not isinstance(own, LccfError):
            own.add_note(
                f"Rank {rank} raised this, and would raise it again, so the run is not restarted. "
                "The workers' logs are in the run's logs/workers."
            )
        ray.get(relay.tell(own))
        raise


def resize_seconds(config: RunConfig) -> float:
    """How often Train looks for more workers, and a range that is not full makes a checkpoint."""
    return min(_RESIZE_SECONDS, config.train.checkpoint_seconds)


def _is_passing(error: Exception) -> bool:
    """Whether the network or the cluster is the cause. Gloo tells of a dead peer by a plain RuntimeError."""
    if type(error) is RuntimeError:
        return bool(re.search(r"gloo/transport|\bGloo\b|\bNCCL\b", str(error)))
    return isinstance(error, RayError | DistError | ConnectionError | TimeoutError)


def in_short(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def _is_worth_relaying(record: logging.LogRecord) -> bool:
    """Train announces every report. Its log files keep those lines, and the user's terminal does without."""
    return record.levelno >= logging.WARNING or not record.pathname.startswith(ray.__path__[0])


def _fit(job: FitJob, relay: Relay) -> None:
    from lightning_ccf.runtime.lightning.fit import fit_stages

    scaling, context = job.config.scaling, ray.train.get_context()
    torch.set_num_threads(scaling.threads or 1)
    if context.get_world_size() < scaling.max_workers:
        # Train takes on more workers without waiting for a checkpoint.
        train = job.config.train.model_copy(update={"checkpoint_seconds": resize_seconds(job.config)})
        job = replace(job, config=job.config.model_copy(update={"train": train}))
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
        self._described: set[str] = set()
        self._reports: list[Future[None]] = []

    def add(self, stage: Stage, scores: dict[str, float]) -> None:
        folder = self._job.folder(stage)
        # The stage's own folder, which is inside Train's: nothing is copied, and Train deletes nothing.
        # Train accepts it only on a file system that equals its own, as two S3 clients need not.
        filesystem = ray.train.get_context().get_storage().storage_filesystem
        checkpoint = ray.train.Checkpoint(folder.path, filesystem) if self._rank == 0 else None
        if self._rank == 0 and stage.name not in self._described:
            self._described.add(stage.name)
            link(folder, self._job.out)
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


def _observe(relay: Relay, progress: Progress) -> bool:
    """A stage ends only between epochs, so only there does the worker wait for the driver's answer."""
    if progress.scores is None:
        relay.tell(progress)
        return False
    return relay.ask(progress)


class _Messages(io.TextIOBase):
    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def write(self, text: str) -> int:
        self._relay.tell(text)
        return len(text)
