"""Ray data sets that are read by our own functions, and ordered, lazy maps that are built on them."""

import logging
import pickle
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray import cloudpickle
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask
from ray.data.block import BlockMetadata

from lightning_ccf.core.task import Noted
from lightning_ccf.runtime.ray.internals import pace_scheduler
from lightning_ccf.runtime.ray.tasks import TASK_ENVIRONMENT, Outcome, Shipped

_OUTCOME = "outcome of the task"
_ROUND_SECONDS = 0.05
_MAP_BUFFER_BYTES = 256 * 2**20


class _Items(Datasource):
    def __init__(self, reader: Callable[[Any], Iterable[pa.Table]], items: Sequence[Any], name: str) -> None:
        super().__init__()
        # The reader may hold a model, or a list of all files, so the tasks share one copy of it.
        self._reader, self._items, self._name = ray.put(Shipped.of(reader)), items, name

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        reader, unknown = self._reader, BlockMetadata(None, None, exec_stats=None, input_files=None)
        return [ReadTask(lambda item=item: ray.get(reader).content(item), unknown) for item in self._items]


def read_items(
    reader: Callable[[Any], Iterable[pa.Table]], items: Sequence[Any], label: str, **options: Any
) -> Dataset:
    """A task for each item. Its tables become one block, unless the context is given a block size."""
    name = re.sub(r"\W+", "_", label.lower())
    dataset = ray.data.read_datasource(
        _Items(reader, items, f"({name})"),
        override_num_blocks=len(items),
        runtime_env=TASK_ENVIRONMENT,
        **options,
    )
    return with_our_settings(dataset, name)


def mapped(
    function: Callable[[Any], Any], items: Sequence[Any], label: str, **options: Any
) -> Generator[Any, None, None]:
    """Items name work, such as a shard. A result that is `Noted` comes back as a block of its rows."""
    if not items:
        return
    dataset = read_items(partial(_result_as_block, function), items, label, **options)
    with closing(blocks_of(dataset, _MAP_BUFFER_BYTES)) as blocks:
        for block in blocks:
            result = pickle.loads(block[_OUTCOME][0].as_buffer()).unwrap()
            yield Noted(block.drop_columns(_OUTCOME), result) if block.num_columns > 1 else result
    log_stats(dataset)


def _result_as_block(function: Callable[[Any], Any], item: Any) -> list[pa.Table]:
    outcome, rows = Outcome.of(function, item), None
    # Ray Data would drop a block with no rows.
    if isinstance(outcome.result, Noted) and len(outcome.result.table):
        rows, outcome = outcome.result.table, replace(outcome, result=outcome.result.note)
    first = pa.array([cloudpickle.dumps(outcome)], pa.large_binary())
    if rows is None:
        return [pa.table({_OUTCOME: first})]
    return [rows.append_column(_OUTCOME, pa.concat_arrays([first, pa.nulls(len(rows) - 1, first.type)]))]


def with_our_settings(dataset: Dataset, name: str) -> Dataset:
    """Blocks stay whole, and Ray Data prints nothing. Its errors are raised, and are in its own log."""
    dataset.set_name(name)
    context = dataset.context
    context.target_max_block_size = None
    # An item may be a whole training, and a validation pass may hold up a stream for as long.
    context.execution_no_progress_timeout_s = -1
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    pace_scheduler(context, _ROUND_SECONDS)
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)
    return dataset


def blocks_of(dataset: Dataset, buffer_bytes: int) -> Generator[pa.Table, None, None]:
    """In order, and made at most `buffer_bytes` ahead. Closing this ends the execution."""
    options = dataset.context.execution_options
    options.preserve_order = True
    options.resource_limits = ExecutionResources.for_limits(object_store_memory=buffer_bytes)
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def log_stats(dataset: Dataset) -> None:
    if (logger := logging.getLogger("lightning_ccf")).isEnabledFor(logging.DEBUG):
        logger.debug(dataset.stats())
