"""What takes the place of Ray Data's shuffle in one process: sorted files, and a slice of each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import SHUFFLE_KEY, Engine, Noted, Result


class RowsOnDisk:
    def __init__(self, folder: Location, engine: Engine) -> None:
        self.notes: list[Any] = []
        self._folder, self._engine, self._files = folder, engine, list[Location]()

    def add(self, tables: Iterable[Noted]) -> None:
        for table, note in tables:
            self.notes.append(note)
            if len(table):
                self._files.append(file := self._folder / str(len(self._files)))
                with file.explained("write"), pa.ipc.new_file(file.path, table.schema) as writer:
                    writer.write_table(table.combine_chunks())

    def by_range(
        self, starts: Sequence[int], function: Callable[[int, pa.Table], Result], label: str
    ) -> list[Result]:
        def call(number: int) -> Result:
            pieces = [_between(file, starts[number : number + 2]) for file in self._files]
            return function(number, pa.concat_tables(pieces) if pieces else pa.table({}))

        return list(self._engine.map(call, range(len(starts)), label))


def _between(file: Location, bounds: Sequence[int]) -> pa.Table:
    """The last range has no upper bound. The file is mapped, so only the slice is read."""
    with pa.memory_map(file.path) as mapped:
        table = pa.ipc.open_file(mapped).read_all()
    start, *stop = np.searchsorted(table[SHUFFLE_KEY].to_numpy(), np.array(bounds, np.uint16))
    rows = np.arange(start, stop[0] if stop else len(table))
    # A slice would keep the file mapped, with many more pages than its own.
    return table.drop_columns(SHUFFLE_KEY).take(rows)
