"""A training worker's batches as a Ray data set: a block for each range of rows, and a map for each step."""

import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset, TaskPoolStrategy

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.pipeline import DataStep, Pipeline
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.blocks import from_block, to_block
from lightning_ccf.runtime.ray.data import blocks_of, with_our_settings
from lightning_ccf.runtime.ray.nodes import on_this_node
from lightning_ccf.runtime.ray.resources import Needs
from lightning_ccf.runtime.ray.tasks import TASK_ENVIRONMENT, Shipped, portable, stay_warm

# Ranges in one data set, which starts its own actors and takes some milliseconds to list each block.
# So the first sets are short, and later ones long.
_FEWEST_RANGES, _MOST_RANGES = 64, 2048
# An actor takes seconds to start, which a stage of a few ranges would not earn back.
_FEWEST_FOR_ACTORS = 16
_ERROR = "error"


@dataclass(frozen=True)
class BatchStream:
    """Up to `tasks` processes make the batches: where `needs` says, or else beside the worker.

    Unless `needs` asks for CPUs they reserve none, so workers that hold them all cannot starve the stream.
    Ray Data's account of the last data set is written to `stats`.
    """

    name: str
    tasks: int
    needs: Needs | None = None
    stats: Location | None = None
    rank: int = 0

    def __call__(
        self, make: Callable[[RowRange], list[Any]], ranges: Iterator[RowRange]
    ) -> Generator[list[Any], None, None]:
        whole = [DataStep("make_batches", lambda pieces: make(*pieces))]
        pipeline = make if isinstance(make, Pipeline) else Pipeline(whole)
        shipped = Shipped.of(pipeline)
        steps = [_Step(step.name, step.holds_model, shipped, i) for i, step in enumerate(pipeline.steps)]
        # The first range runs alone and waits for no actor. Its size then bounds how far the rest run ahead.
        largest, length, dataset = 1, 1, None
        if self.needs is None and not any(step.holds_model for step in steps):
            # This node makes the batches anyway, and this process has its imports done.
            for first in map(pipeline, islice(ranges, 1)):
                largest, length = to_block(first).nbytes, _FEWEST_RANGES
                yield first
        try:
            while window := list(islice(ranges, length)):
                dataset = self._dataset(steps, window, with_actors=len(window) >= _FEWEST_FOR_ACTORS)
                with closing(blocks_of(dataset, largest * 2 * (self.tasks + 1))) as blocks:
                    for block in blocks:
                        if _ERROR in block.column_names:
                            raise pickle.loads(block[_ERROR].drop_null()[0].as_py())
                        largest = max(largest, block.nbytes)
                        yield from_block(block)
                length = min(max(_FEWEST_RANGES, 8 * length), _MOST_RANGES)
        finally:
            if dataset is not None and self.stats is not None:
                with suppress(LccfError):
                    self.stats.write_bytes(dataset.stats().encode())

    def _dataset(self, steps: Sequence["_Step"], window: Sequence[RowRange], with_actors: bool) -> Dataset:
        ranges = [to_block([rows]).to_pylist()[0] for rows in window]
        # `from_arrow` would need a free CPU, and training workers may hold them all.
        dataset = ray.data.from_items(ranges, override_num_blocks=len(ranges))
        dataset = with_our_settings(dataset, f"{self.name}_rank{self.rank}")
        for step in steps:
            function: Any = step.as_function()
            compute: Any = TaskPoolStrategy(self.tasks)
            placement = self._placement(step)
            # With a GPU, each task would start a new process, and CUDA in it.
            if step.holds_model and (with_actors or placement.get("num_gpus")):
                function = step.as_class()
                compute = ActorPoolStrategy(size=self.tasks, max_tasks_in_flight_per_actor=1)
            dataset = dataset.map_batches(
                function,
                # With a GPU, Ray Data wants a size. Any larger one would join the blocks of two ranges.
                batch_size=1 if placement.get("num_gpus") else None,
                batch_format="pyarrow",
                compute=compute,
                runtime_env=self._environment(),
                **placement,
            )
        return dataset

    def _environment(self) -> dict[str, Any]:
        """Tasks share a process only if this agrees, so no rank's tasks evict what another's have loaded."""
        own = {"LCCF_BATCHES_FOR_RANK": str(self.rank)} if self.rank else {}
        return {"env_vars": TASK_ENVIRONMENT["env_vars"] | own}

    def _placement(self, step: "_Step") -> dict[str, Any]:
        if self.needs is None:
            return {"num_cpus": 0, "label_selector": on_this_node()}
        others = dict(self.needs.resources)
        # A request for nothing at all would not make an autoscaler start a node with these labels.
        options: dict[str, Any] = {"num_cpus": others.pop("CPU", 0), "memory": others.pop("memory", 2**20)}
        if (gpus := others.pop("GPU", 0)) and step.holds_model:
            options["num_gpus"] = gpus
        return options | {"label_selector": self.needs.labels or None, "resources": others or None}


@dataclass(frozen=True)
class _Step:
    name: str
    holds_model: bool
    pipeline: Shipped
    index: int

    def run(self, block: pa.Table) -> pa.Table:
        """An error travels as a block, since Ray Data would wrap it, log it and raise it out of turn."""
        stay_warm()
        if _ERROR in block.column_names:
            return block
        try:
            return to_block(self.pipeline.content.steps[self.index].function(from_block(block)))
        except Exception as error:
            return pa.table({_ERROR: [ray.cloudpickle.dumps(portable(error))]})

    # Ray's statistics and dashboard show an operator under its function's or its class's name.
    def as_function(self) -> Callable[[pa.Table], pa.Table]:
        def function(block: pa.Table) -> pa.Table:
            return self.run(block)

        function.__name__ = function.__qualname__ = self.name
        return function

    def as_class(self) -> type:
        return type(self.name, (), {"__call__": lambda _, block: self.run(block)})
