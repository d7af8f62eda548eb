"""Scratch files through which the steps of preparation exchange rows.

A run is a file of rows sorted by the prefix of their user's hash, so that any range of users can be read
without the rest. The number of ranges therefore need not be known until all input has been counted.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.keys import prefixes, user_keys

RUN_ROWS = 1_500_000
_BATCH_ROWS = 4096
_FENCES = b"fences"
_SINGLE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def save(table: pa.Table, file: Location, batch_rows: int | None = None) -> None:
    with file.writer() as stream:
        buffered = pa.BufferedOutputStream(stream, 1 << 20)
        with pa.ipc.new_file(buffered, table.schema) as writer:
            writer.write_table(table, max_chunksize=batch_rows)
        buffered.detach()


def load(file: Location) -> pa.Table:
    with _opened(file) as reader:
        return reader.read_all()


def save_run(table: pa.Table, file: Location) -> None:
    """Rows of one `user` keep their order."""
    prefix = prefixes(user_keys(table["user"]))
    order = np.argsort(prefix, kind="stable")
    prefix = prefix[order]
    table = table.combine_chunks().take(order).append_column("prefix", pa.array(prefix))
    fences = json.dumps(prefix[::_BATCH_ROWS].tolist())
    save(table.replace_schema_metadata({_FENCES: fences}), file, _BATCH_ROWS)


def load_range(file: Location, first: int, stop: int) -> pa.Table:
    """A run's rows whose prefix is at least `first` and below `stop`."""
    with _opened(file) as reader:
        low, high = np.searchsorted(json.loads(reader.schema.metadata[_FENCES]), [first, stop])
        batches = [reader.get_batch(index) for index in range(max(low - 1, 0), high)]
        table = pa.Table.from_batches(batches, reader.schema)
    start, end = np.searchsorted(table["prefix"].to_numpy(), [first, stop])
    return table.slice(start, end - start).drop_columns("prefix").replace_schema_metadata()


@contextmanager
def _opened(file: Location) -> Iterator[pa.ipc.RecordBatchFileReader]:
    with file.open() as stream:
        yield pa.ipc.open_file(stream, options=_SINGLE_THREAD)
