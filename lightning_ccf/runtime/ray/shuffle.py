"""A log as a Ray data set: read into the object store, shuffled into ranges of keys, and written."""

import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import Dataset
from ray.data.datasource import BlockBasedFileDatasink
from ray.exceptions import OutOfDiskError, RayTaskError

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import progress_bar
from lightning_ccf.core.task import SHUFFLE_KEY, Engine, Noted, Result
from lightning_ccf.runtime.ray.data import log_stats, read_items
from lightning_ccf.runtime.ray.relay import Relay
from lightning_ccf.runtime.ray.tasks import Outcome, Shipped

# A shuffle forgets the order of the input, so a row's item and place are sorted by too, below its key.
_PLACE_BITS = 47
# Ray would keep pieces of under 100 kB in the driver, so a task gets more input the more ranges there are.
_LEAST_TASK_BYTES, _TASK_BYTES_A_RANGE = 64 * 2**20, 2**19
# A compressed file is one item however large it is, and without a size it would be one block.
_BLOCK_BYTES = 64 * 2**20


@contextmanager
def rows_in_ray(
    reader: Callable[[Any], Iterator[Noted]], items: Sequence[Any], label: str, engine: Engine
) -> Iterator["RowsInRay"]:
    """Reading ends before the shuffle starts, since the ranges follow from the number of rows."""
    # The relay outlives the reading, since Ray reads again what a lost node held.
    with _full_disk_explained(), closing(Relay()) as relay, ThreadPoolExecutor(1) as thread:
        read = read_items(partial(_blocks, reader, len(items), relay), list(enumerate(items)), label)
        read.context.target_max_block_size = _BLOCK_BYTES
        # The log is meant to spill. With the store full, Ray Data would run one task at a time.
        read.context.override_object_store_memory_limit_fraction = 1e6
        listening = thread.submit(_listen, relay, len(items), label)
        try:
            try:
                rows = RowsInRay(read.materialize(), engine)
            finally:
                relay.tell(None)
        except RayTaskError:
            for _, outcome in sorted(listening.result().items()):
                outcome.unwrap()
            raise
        outcomes = listening.result()
        rows.notes = [note for number in range(len(items)) for note in outcomes[number].unwrap()]
        with closing(rows):
            yield rows


@contextmanager
def _full_disk_explained() -> Iterator[None]:
    try:
        yield
    except OutOfDiskError:
        raise LccfError(
            "The log spills to Ray's temporary folder, and a node's disk there is over 95% full. Free some "
            "space, or name a larger disk with RAY_TMPDIR (on a cluster, with `ray start --temp-dir`)."
        ) from None


class RowsInRay:
    def __init__(self, rows: Dataset, engine: Engine) -> None:
        self.notes: list[Any] = []
        self._rows, self._engine = rows, engine

    def by_range(
        self, starts: Sequence[int], function: Callable[[int, pa.Table], Result], label: str
    ) -> list[Result]:
        results, no_rows = dict[int, Result](), pa.table({})
        if self._rows.count():
            no_rows = self._rows.schema().base_schema.empty_table().drop_columns(SHUFFLE_KEY)
            # Given no boundary, Ray would choose some.
            boundaries = [start << _PLACE_BITS for start in starts[1:]] or [0]
            shuffled, sink = self._rows.sort(SHUFFLE_KEY, boundaries=boundaries), _Ranges(starts, function)
            shuffled.context.target_max_block_size = None
            shuffled.context.shuffle_compression = "none"  # It would cost more than its 30% saves.
            shuffled.context.shuffle_input_batch_bytes = max(
                _LEAST_TASK_BYTES, _TASK_BYTES_A_RANGE * len(starts)
            )
            with progress_bar() as show:
                show(label, 0, len(starts))
                shuffled.write_datasink(sink)
            log_stats(shuffled)
            results = {number: outcome.unwrap() for number, outcome in sink.outcomes}
            assert len(results) == len(sink.outcomes), "Ray Data has split a range"
        empty = [number for number in range(len(starts)) if number not in results]
        results |= zip(empty, self._engine.map(lambda n: function(n, no_rows), empty, label), strict=True)
        return [results[number] for number in range(len(starts))]

    def close(self) -> None:
        """Frees the object store, though the caller may still refer to this."""
        del self._rows


def _blocks(
    reader: Callable[[Any], Iterator[Noted]], items: int, relay: Relay, numbered: tuple[int, Any]
) -> Iterator[pa.Table]:
    (number, item), notes, messages = numbered, [], ""
    tables, place = reader(item), number * (2**_PLACE_BITS // items)
    while True:
        step = Outcome.of(lambda _: next(tables, None), None)
        messages += step.messages
        if step.result is None:
            break
        table, note = step.result
        notes.append(note)
        if len(table):
            keys = table[SHUFFLE_KEY].to_numpy().astype(np.int64) << _PLACE_BITS
            keys |= np.arange(place, place + len(table))
            place += len(table)
            yield table.drop_columns(SHUFFLE_KEY).append_column(SHUFFLE_KEY, [keys]).combine_chunks()
    ray.get(relay.tell((number, Outcome(notes, step.error, messages))))
    if step.error is not None:
        raise RuntimeError("The input cannot be read")


def _listen(relay: Relay, items: int, label: str) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    with progress_bar() as show:
        while True:
            show(label, len(outcomes), items)
            events = relay.events(1)
            outcomes.update(filter(None, events))
            if None in events:
                return outcomes


class _Ranges(BlockBasedFileDatasink):
    """Ray gives it each range of a sort as one block, and only for this base class in the sort's own task."""

    def __init__(self, starts: Sequence[int], function: Callable[[int, pa.Table], Any]) -> None:
        super().__init__("/", try_create_dir=False)  # The function knows where to write.
        self.outcomes: list[tuple[int, Outcome]] = []
        self._starts, self._function = starts, Shipped.of(function)

    def write(self, blocks: Iterable[pa.Table], ctx: Any) -> bytes:
        outcomes = []
        for block in filter(len, blocks):
            number = bisect_right(self._starts, block[SHUFFLE_KEY][0].as_py() >> _PLACE_BITS) - 1
            call = partial(self._function.content, number)
            outcomes.append((number, Outcome.of(call, block.drop_columns(SHUFFLE_KEY))))
        return bytes(cloudpickle.dumps(outcomes))

    def on_write_complete(self, write_result: Any) -> None:
        outcomes = (pair for pickled in write_result.write_returns for pair in pickle.loads(pickled))
        self.outcomes = sorted(outcomes, key=lambda pair: pair[0])
