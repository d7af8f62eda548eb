"""The TorchTrainer of one launch. Ray Train starts, watches and hears from the workers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from lightning_ccf.core.errors import LccfError
from lightning_ccf.runtime.job import CHECKPOINTS, FitJob
from lightning_ccf.runtime.ray.internals import controller_finders, drop_idle_helpers
from lightning_ccf.runtime.ray.relay import Controller
from lightning_ccf.runtime.ray.resources import worker_needs
from lightning_ccf.runtime.ray.storage import filesystem_for_ray
from lightning_ccf.runtime.ray.worker import work

# These are Train's own files in its run folder.
_REPORTS, _MARKER = "checkpoint_manager_snapshot.json", ".validate_storage_marker"


@contextmanager
def torch_trainer(job: FitJob, workers: int, relay: Any) -> Iterator[TorchTrainer]:
    """Train's run folder is the job's `checkpoints`. It never restarts: the driver decides that."""
    scaling, folder = job.config.scaling, job.out / CHECKPOINTS
    needs = worker_needs(scaling)
    # Train refuses to start on a list of reports that was cut short, or that another release wrote.
    (folder / _REPORTS).delete()
    trainer = TorchTrainer(
        work,
        train_loop_config={"job": cloudpickle.dumps(job), "relay": relay},
        torch_config=_WorkersJoinThemselves(),
        scaling_config=ScalingConfig(
            num_workers=workers,
            use_gpu=scaling.use_gpu,
            resources_per_worker=needs.resources,
            label_selector=needs.labels or None,
            placement_strategy=scaling.placement.upper(),
        ),
        run_config=RunConfig(
            name=folder.name,
            storage_path=job.out.path,
            storage_filesystem=filesystem_for_ray(job.out),
            failure_config=FailureConfig(
                max_failures=0, max_preemption_failures=0, controller_failure_limit=0
            ),
            callbacks=controller_finders(lambda handle: relay.tell.remote(Controller(ray.put(handle)))),
        ),
    )
    drop_idle_helpers(trainer)
    try:
        yield trainer
    finally:
        # A run without this folder counts as untrained, and a corrected command may take its place.
        with suppress(LccfError):
            if {entry.name for entry in folder.children()} <= {_REPORTS, _MARKER}:
                folder.delete()


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _WorkersJoinThemselves(TorchConfig):
    """See `ranks.join_ranks`, which must choose the interface before the group is made."""

    @property
    def backend_cls(self) -> type:
        return _NoProcessGroup
