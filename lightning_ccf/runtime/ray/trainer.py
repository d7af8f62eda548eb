"""The TorchTrainer. Ray Train starts the workers, restarts them after a loss, and changes their number."""

import os
import signal
from dataclasses import dataclass
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, UserCallback
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from lightning_ccf.core import config
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.job import CHECKPOINTS
from lightning_ccf.runtime.ray.relay import Relay
from lightning_ccf.runtime.ray.resources import worker_needs
from lightning_ccf.runtime.ray.storage import filesystem_for_ray
from lightning_ccf.runtime.ray.worker import Lost, in_short, resize_seconds, work

# How often Train tries again to start workers. A range may have been miscounted, so it is soon sized anew.
_RETRIES, _RETRIES_OF_A_RANGE = 10, 2
_ON_DASHBOARD = "RAY_TRAIN_ENABLE_STATE_TRACKING"


def fit(job: bytes, settings: config.RunConfig, out: Location, most: int, relay: Relay) -> str | None:
    """Train with up to `most` workers. Returns Train's reason if it gave up."""
    scaling, needs = settings.scaling, worker_needs(settings.scaling)
    fewest, above = scaling.min_workers, out.path.rpartition("/")[0]
    trainer = TorchTrainer(
        work,
        train_loop_config={"job": job, "relay": relay},
        torch_config=_WorkersJoinThemselves(),
        scaling_config=ScalingConfig(
            num_workers=most if most == fewest else (fewest, most),
            use_gpu=scaling.use_gpu,
            resources_per_worker=needs.resources,
            label_selector=needs.labels or None,
            placement_strategy=scaling.placement.upper(),
            elastic_resize_monitor_interval_s=resize_seconds(settings),
        ),
        run_config=RunConfig(
            # Train's folder is the job's `checkpoints`, and the dashboard lists it under the run's name.
            name=f"{out.name}/{CHECKPOINTS}" if above else CHECKPOINTS,
            storage_path=above or out.path,
            storage_filesystem=filesystem_for_ray(out),
            failure_config=FailureConfig(
                max_failures=-1, controller_failure_limit=_RETRIES if most == fewest else _RETRIES_OF_A_RANGE
            ),
            callbacks=[_AsksBeforeRestart(relay)],
        ),
    )
    # Train's handler for Ctrl-C would outlive the run in this process, which Ray uses again.
    handler = signal.getsignal(signal.SIGINT)
    try:
        with environment({"RAY_CHDIR_TO_TRIAL_DIR": "0", _ON_DASHBOARD: os.environ.get(_ON_DASHBOARD, "1")}):
            trainer.fit()
    except TrainingFailedError as error:
        return in_short(getattr(error, "controller_failure", error))
    except SystemExit:
        return "Ray Train's run was aborted"
    finally:
        signal.signal(signal.SIGINT, handler)
    return None


@dataclass
class _AsksBeforeRestart(UserCallback):
    """By itself, Train retries a worker's own error, and its count of failures never starts anew."""

    relay: Relay

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        causes = {rank: getattr(e, "health_check_failure", e) for rank, e in worker_exceptions.items()}
        # The others may only have noticed that a worker died.
        rank = min(causes, key=lambda rank: causes[rank] is worker_exceptions[rank])
        lost = Lost(rank, f"rank {rank}: {in_short(causes[rank])}")
        if not self.relay.ask(lost):
            raise RuntimeError(f"Not restarted after {lost.reason}")


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _WorkersJoinThemselves(TorchConfig):
    """See `ranks.join_ranks`, which must choose the interface before the group is made."""

    @property
    def backend_cls(self) -> type:
        return _NoProcessGroup
