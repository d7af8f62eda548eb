"""What each Ray Train worker runs."""

import io
import pickle
import sys
from contextlib import nullcontext, redirect_stderr
from functools import partial
from typing import Any

import ray
import ray.train
import torch

from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.runtime.ray.data import streamed
from lightning_ccf.runtime.ray.nodes import live_nodes
from lightning_ccf.runtime.ray.tasks import portable

_MOST_TASKS_A_WORKER = 4


def work(launch: dict[str, Any]) -> None:
    """The job comes pickled, so that Train's controller need not import what it refers to."""
    relay, context = launch["relay"], ray.train.get_context()
    speaks = context.get_world_rank() == 0
    try:
        from lightning_ccf.runtime.lightning.fit import fit_stages

        job: FitJob = pickle.loads(launch["job"])
        threads = launch["threads"]
        torch.set_num_threads(threads)
        stream = partial(streamed, tasks=_spare_cpus(context.get_local_world_size(), threads))
        # One worker has nothing to reduce, and DDP's hooks would only slow its steps.
        cluster = {"cluster": _ddp} if context.get_world_size() > 1 else {}
        with redirect_stderr(_Messages(relay)) if speaks else nullcontext():
            fit_stages(job, partial(_observe, relay), stream, **cluster)
    except Exception as error:
        ray.get(relay.tell.remote(portable(error)))
        raise


def _ddp() -> dict[str, Any]:
    # Ray prefers the `lightning` package where it is installed too, and the two's classes do not mix.
    sys.modules.setdefault("lightning", None)  # type: ignore[arg-type]
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS

    return {
        "strategy": RayDDPStrategy(**DDP_OPTIONS),
        "plugins": [RayLightningEnvironment()],
        "devices": "auto",
    }


def _spare_cpus(workers_here: int, threads: int) -> int:
    here = ray.get_runtime_context().get_node_id()
    cpus = next(node["Resources"]["CPU"] for node in live_nodes() if node["NodeID"] == here)
    return min(max(1, int(cpus) // workers_here - threads), _MOST_TASKS_A_WORKER)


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
