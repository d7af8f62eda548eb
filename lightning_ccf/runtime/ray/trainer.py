"""The TorchTrainer of one launch. Ray Train starts and watches the workers; the job keeps its own state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.train import FailureConfig, RunConfig
from ray.train import ScalingConfig as TrainScaling
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.ray.checks import worker_resources
from lightning_ccf.runtime.ray.worker import work

# Train tries for a minute at a time to place the workers, and by default for ever.
PLACEMENT_MINUTES = 20


def torch_trainer(job: FitJob, scaling: ScalingConfig, relay: Any, scratch: Path) -> TorchTrainer:
    """`scratch` is on this node only, which will do: no checkpoint goes through Train."""
    return _LeanTrainer(
        work,
        train_loop_config={
            "job": cloudpickle.dumps(job),
            "relay": relay,
            "threads": scaling.threads or 1,
        },
        torch_config=_Rendezvous(backend="nccl" if scaling.use_gpu else "gloo", file=str(scratch / "ranks")),
        scaling_config=TrainScaling(
            num_workers=scaling.min_workers,
            use_gpu=scaling.use_gpu,
            resources_per_worker=worker_resources(scaling),
            placement_strategy=scaling.placement.upper(),
        ),
        run_config=RunConfig(
            name="lccf",
            storage_path=str(scratch),
            failure_config=FailureConfig(
                max_failures=0, max_preemption_failures=0, controller_failure_limit=PLACEMENT_MINUTES - 1
            ),
            callbacks=[_TellDriver(relay, "GPU" if scaling.use_gpu else "CPU")],
        ),
    )


class _LeanTrainer(TorchTrainer):
    """Without the helpers that would have nothing to do; each is a process that takes seconds to start."""

    def _create_default_callbacks(self) -> list[Any]:
        # Workers build their own streams, and the cleaner works only through the dashboard.
        has_dashboard = bool(ray.get_runtime_context().worker.node.webui_url)
        idle = (DatasetsCallback,) if has_dashboard else (DatasetsCallback, PlacementGroupCleanerCallback)
        return [
            callback for callback in super()._create_default_callbacks() if not isinstance(callback, idle)
        ]


class _TellDriver(ControllerCallback, WorkerGroupCallback):
    def __init__(self, relay: Any, device: str) -> None:
        self._relay = relay
        self._device = device

    def after_controller_start(self, train_run_context: Any) -> None:
        # Only the controller can end a run cleanly, and Train gives the driver no handle on it.
        # It goes by reference, or the relay would import Train to open it.
        self._relay.tell.remote([ray.put(ray.get_runtime_context().current_actor)])

    def after_worker_group_start(self, worker_group: Any) -> None:
        nodes = [worker.metadata.node_id for worker in worker_group.get_workers()]
        workers = _counted(len(nodes), f"{self._device} worker")
        self._relay.tell.remote(f"Training with {workers} on {_counted(len(set(nodes)), 'node')}.\n")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass
class _Rendezvous(TorchConfig):
    """Workers on the driver's node meet through a file, since torch's store listens on all interfaces."""

    file: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        here = ray.get_runtime_context().get_node_id()
        if any(worker.metadata.node_id != here for worker in worker_group.get_workers()):
            super().on_start(worker_group, backend_config)
            return
        worker_group.execute(_set_torch_distributed_env_vars)
        ranks = len(worker_group)
        meeting = {"backend": backend_config.backend, "init_method": f"file://{backend_config.file}"}
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _setup_torch_process_group, world_rank=rank, world_size=ranks, **meeting
                )
                for rank in range(ranks)
            ]
        )
