"""Scratch files in which one step of preparation leaves a table for the next."""

import pyarrow as pa

from lightning_ccf.core.storage import Location

_SINGLE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def save(table: pa.Table, file: Location) -> None:
    with file.writer() as stream:
        buffered = pa.BufferedOutputStream(stream, 1 << 20)
        with pa.ipc.new_file(buffered, table.schema) as writer:
            writer.write_table(table)
        buffered.detach()


def load(file: Location) -> pa.Table:
    with file.open() as stream:
        return pa.ipc.open_file(stream, options=_SINGLE_THREAD).read_all()
