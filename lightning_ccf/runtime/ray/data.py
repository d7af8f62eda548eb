"""Ordered, lazy maps on Ray Data."""

import logging
import pickle
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray import cloudpickle
from ray.data import ActorPoolStrategy, Dataset, ExecutionResources

from lightning_ccf.runtime.environment import TRAIN_SETTINGS
from lightning_ccf.runtime.ray.internals import pace_scheduler
from lightning_ccf.runtime.ray.tasks import CallingActor, Outcome, Shipped, call_on_block

_ROUND_SECONDS = 0.05
_MAP_BUFFER_BYTES = 256 * 2**20
# Torch, Arrow and BLAS all take their threads from OMP_NUM_THREADS. With Train's settings too, a process
# that has prepared data, and has its imports done, can go on to make a training worker's batches.
TASK_ENVIRONMENT = {"env_vars": {"OMP_NUM_THREADS": "1", **TRAIN_SETTINGS}}


def mapped(
    function: Callable[[Any], Any], items: Sequence[Any], label: str, **options: Any
) -> Generator[Any, None, None]:
    """Items name work, such as a shard, and results sum it up. The function reads and writes the data."""
    if not items:
        return
    rows = [{"item": cloudpickle.dumps(item)} for item in items]
    on_actors = isinstance(options.get("compute"), ActorPoolStrategy)
    dataset = ordered_dataset(re.sub(r"\W+", "_", label.lower()), rows, _MAP_BUFFER_BYTES).map_batches(
        CallingActor if on_actors else call_on_block,
        fn_args=[Shipped.of(function)],
        batch_size=1,
        batch_format="pyarrow",
        runtime_env=TASK_ENVIRONMENT,
        **options,
    )
    with closing(blocks_of(dataset)) as results:
        for block in results:
            for pickled in block["outcome"]:
                outcome: Outcome = pickle.loads(pickled.as_buffer())
                yield outcome.unwrap()


def ordered_dataset(name: str, rows: list[dict[str, Any]], buffer_bytes: int) -> Dataset:
    """A block for each row. Maps keep blocks whole and in order, and run at most `buffer_bytes` ahead."""
    # `from_arrow` would need a free CPU, and training workers may hold them all.
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.set_name(name)
    context = dataset.context
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=buffer_bytes
    )
    context.target_max_block_size = None
    # An item may be a whole training, and a validation pass may hold up a stream for as long.
    context.execution_no_progress_timeout_s = -1
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    pace_scheduler(context, _ROUND_SECONDS)
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.ERROR)
    return dataset


def blocks_of(dataset: Dataset) -> Generator[pa.Table, None, None]:
    """Closing this ends the execution, and frees its actors."""
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
