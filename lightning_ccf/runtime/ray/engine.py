"""The engine that maps on Ray Data and trains under Ray Train. It needs a `ray_session`."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any
from weakref import WeakSet

import ray
from ray.data import ActorPoolStrategy, TaskPoolStrategy

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.progress import progress_bar, say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Item, Noted, Result, Rows
from lightning_ccf.runtime.job import FitJob, Observer
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.runtime.ray.data import mapped
from lightning_ccf.runtime.ray.shuffle import rows_in_ray

_HAND_BACK_SECONDS = 5


class RayEngine:
    def __init__(self, scaling: ScalingConfig, gpus: int | None = None) -> None:
        """A map on the device uses up to `gpus` GPUs, by default one for each worker."""
        self._gpus = gpus or scaling.max_workers
        self.device = "cuda" if scaling.use_gpu else "cpu"
        self._scaling = scaling
        self._maps: WeakSet[Generator] = WeakSet()

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, on_device: bool = False
    ) -> Iterator[Result]:
        results = self._map(function, items, label, on_device and self._scaling.use_gpu)
        self._maps.add(results)
        return results

    def _map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, on_gpu: bool
    ) -> Generator[Result, None, None]:
        needs = _needs(min(len(items), self._gpus), on_gpu)
        if items and (on_gpu or needs["num_cpus"]):
            _tell_of_a_wait("GPU" if on_gpu else "CPU", label)
        with progress_bar() as show, closing(mapped(function, items, label, **needs)) as results:
            show(label, 0, len(items))
            for done, result in enumerate(results, 1):
                show(label, done, len(items))
                yield result

    def read(
        self, reader: Callable[[Item], Iterator[Noted]], items: Sequence[Item], label: str, scratch: Location
    ) -> AbstractContextManager[Rows]:
        if _is_nested():  # Ray's shuffle cannot do without CPUs of its own.
            return LocalEngine().read(reader, items, label, scratch)
        _tell_of_a_wait("CPU", label)
        return rows_in_ray(reader, items, label, self)

    def fit(self, job: FitJob, observer: Observer) -> None:
        if not job.has_ended:
            from lightning_ccf.runtime.ray.train import Training

            Training(job, observer).run()

    def close(self) -> None:
        """End the maps that were left half read, while Ray is still there."""
        for results in list(self._maps):
            results.close()


def _tell_of_a_wait(resource: str, label: str) -> None:
    """Ray counts what the last step held as taken for a moment longer."""
    deadline = time.monotonic() + _HAND_BACK_SECONDS
    while ray.available_resources().get(resource, 0) < 1:
        if time.monotonic() > deadline:
            say(f"{label}: waiting for a free {resource} in the cluster.")
            return
        time.sleep(0.05)


def _is_nested() -> bool:
    """Inside a task or a trial the caller's peers may hold every CPU, so its work shares the caller's."""
    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)


def _needs(most_gpus: int, on_gpu: bool) -> dict[str, Any]:
    nested = _is_nested()
    if on_gpu:
        actors = 1 if nested else max(1, min(most_gpus, int(ray.cluster_resources().get("GPU", 0))))
        pool = ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1)
        return {"num_cpus": 0, "num_gpus": 1, "compute": pool}
    return {"num_cpus": 0, "compute": TaskPoolStrategy(1)} if nested else {"num_cpus": 1}
