"""Which engine does a piece of work: this process, or Ray."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import TrainingEngine, inside_ray_job
from lightning_ccf.runtime.local import LocalEngine

# Below this many bytes of input, starting Ray costs more than it saves.
SMALL_INPUT = 200_000_000


def uses_ray(scaling: ScalingConfig, size: int) -> bool:
    if scaling.engine != "auto":
        return scaling.engine == "ray"
    names_a_place = scaling.address is not None or bool(scaling.worker_nodes)
    return not scaling.fits_one_process or names_a_place or inside_ray_job() or size >= SMALL_INPUT


@contextmanager
def engine_for(
    scaling: ScalingConfig, size: int, storage: Sequence[Location] = ()
) -> Iterator[TrainingEngine]:
    """An engine for about `size` bytes of input. Every node must see each place in `storage`."""
    if not uses_ray(scaling, size):
        yield LocalEngine(scaling)
        return
    from lightning_ccf.runtime.ray.engine import RayEngine
    from lightning_ccf.runtime.ray.session import ray_session

    with ray_session(scaling, storage), closing(RayEngine(scaling)) as engine:
        yield engine


def stage_input(table: Any, folder: Location, ignored: Sequence[str | int] = ()) -> str:
    """Store a frame or a Ray data set under `folder`, and return its path."""
    from lightning_ccf.data.reading.frames import stage_frame

    if not hasattr(table, "write_datasink"):
        return stage_frame(table, folder, ignored)
    from lightning_ccf.runtime.ray.staging import write_data_set

    return stage_frame(table, folder, ignored, write_data_set)
