"""The engine that maps on Ray Data and trains under Ray Train. It needs a `ray_session`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any
from weakref import WeakSet

import ray
from ray.data import ActorPoolStrategy, TaskPoolStrategy

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.progress import progress_bar, say
from lightning_ccf.core.task import Item, Result
from lightning_ccf.runtime.job import FitJob, Observer
from lightning_ccf.runtime.ray.data import mapped


class RayEngine:
    def __init__(self, scaling: ScalingConfig) -> None:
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
        needs = _needs(min(len(items), self._scaling.max_workers), on_gpu)
        resource = "GPU" if on_gpu else "CPU"
        if items and (on_gpu or needs["num_cpus"]) and ray.available_resources().get(resource, 0) < 1:
            say(f"{label}: waiting for a free {resource} in the cluster.")
        with progress_bar() as show, closing(mapped(function, items, label, **needs)) as results:
            show(label, 0, len(items))
            for done, result in enumerate(results, 1):
                show(label, done, len(items))
                yield result

    def fit(self, job: FitJob, observer: Observer) -> None:
        if not job.has_ended:
            from lightning_ccf.runtime.ray.train import fit_on_workers

            fit_on_workers(job, observer)

    def close(self) -> None:
        """End the maps that were left half read, while Ray is still there."""
        for results in list(self._maps):
            results.close()


def _needs(most_gpus: int, on_gpu: bool) -> dict[str, Any]:
    # Inside a task or a trial the caller's peers may hold every CPU, so the map shares the caller's.
    nested = ray.get_runtime_context().worker.mode == ray.WORKER_MODE
    if on_gpu:
        actors = 1 if nested else max(1, min(most_gpus, int(ray.cluster_resources().get("GPU", 0))))
        pool = ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1)
        return {"num_cpus": 0, "num_gpus": 1, "compute": pool}
    return {"num_cpus": 0, "compute": TaskPoolStrategy(1)} if nested else {"num_cpus": 1}
