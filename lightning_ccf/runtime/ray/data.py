"""Ordered, lazy maps on Ray Data, over a list of items or over a long series of fetches."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import ray
import ray.data
from ray import cloudpickle
from ray.data import ActorPoolStrategy, DataContext, ExecutionResources, TaskPoolStrategy
from ray.data._internal.execution.execution_callback import ExecutionCallback

from lightning_ccf.runtime.environment import TRAIN_SETTINGS
from lightning_ccf.runtime.ray.nodes import on_this_node
from lightning_ccf.runtime.ray.tasks import Call, CallingActor, Outcome

_WINDOW = 256
_IDLE_SECONDS = 0.05
_MAP_BUFFER_BYTES = 256 * 2**20
# Torch, Arrow and BLAS all take their threads from OMP_NUM_THREADS. With Train's settings too, a process
# that has prepared data, and has its imports done, can go on to make a training worker's batches.
_TASK_ENVIRONMENT = {"env_vars": {"OMP_NUM_THREADS": "1", **TRAIN_SETTINGS}}


def mapped(
    function: Callable[[Any], Any], items: Sequence[Any], **resources: Any
) -> Generator[Any, None, None]:
    with closing(_run(_call(function), items, _MAP_BUFFER_BYTES, **resources)) as outcomes:
        for outcome in outcomes:
            yield _unwrap(outcome)


def streamed(
    function: Callable[[Any], Any], fetches: Iterator[Any], tasks: int
) -> Generator[Any, None, None]:
    """A training worker's batches, made by up to `tasks` tasks at once beside it.

    The tasks reserve no CPU: the workers may hold them all, and Ray would then wait for ever.
    """
    call = _call(function)
    options = {"num_cpus": 0, "compute": TaskPoolStrategy(tasks), "label_selector": on_this_node()}
    # The first window measures a fetch. Later ones run only a few fetches ahead, since training may stop.
    largest, length = 1, 1
    while window := list(islice(fetches, length)):
        with closing(_run(call, window, largest * 2 * (tasks + 1), **options)) as outcomes:
            for outcome in outcomes:
                largest = max(largest, len(outcome))
                yield _unwrap(outcome)
        length = _WINDOW


def _call(function: Callable[[Any], Any]) -> Call:
    return Call(cloudpickle.dumps(function), uuid.uuid4().hex)


def _unwrap(pickled: memoryview) -> Any:
    outcome: Outcome = pickle.loads(pickled)
    return outcome.unwrap()


def _run(
    call: Call, items: Iterable[Any], buffer_bytes: int, **options: Any
) -> Generator[memoryview, None, None]:
    rows = [{"item": cloudpickle.dumps(item)} for item in items]
    if not rows:
        return
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    _configure(dataset.context, buffer_bytes)
    function: Any = call.run
    on_actors = isinstance(options.get("compute"), ActorPoolStrategy)
    if on_actors:
        function, options = CallingActor, {**options, "fn_constructor_args": [call]}
    dataset = dataset.map_batches(
        function, batch_size=1, batch_format="pyarrow", runtime_env=_TASK_ENVIRONMENT, **options
    )
    # The public iterators keep threads of their own, and cannot stop an execution that is under way.
    bundles, _, executor = dataset._execute_to_iterator()
    if executor is not None:
        executor._callbacks = [*executor._callbacks, _RestWhenIdle()]
    try:
        for bundle in bundles:
            for block in ray.get(list(bundle.block_refs)):
                yield from (memoryview(outcome.as_buffer()) for outcome in block["outcome"])
    finally:
        if executor is not None:
            # Actors would keep their GPUs until the garbage collector has run.
            executor.shutdown(force=on_actors)


class _RestWhenIdle(ExecutionCallback):
    """With its buffer full, Ray's scheduler spins and holds the GIL, which slows training twentyfold."""

    def on_execution_step(self, executor: Any) -> None:
        if not any(operator.get_active_tasks() for operator in executor._topology):
            time.sleep(_IDLE_SECONDS)


def _configure(context: DataContext, buffer_bytes: int) -> None:
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=buffer_bytes
    )
    # An item may be a whole training, and a validation pass may hold up a stream for as long.
    context.execution_no_progress_timeout_s = -1
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.ERROR)
