"""The first step: read the raw input and spill it as runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Item
from lightning_ccf.data.events.reader import EventSource
from lightning_ccf.data.health import Census
from lightning_ccf.data.log import spill
from lightning_ccf.data.reading.source import Source

# Small files are read together, since each run is opened once by every bucket.
_BYTES_PER_TASK = 16 << 20


@dataclass
class Tally:
    """What a step kept and rejected, with the spill files that hold each, in file order."""

    rows: int = 0
    runs: list[Location] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    rejected_files: list[Location] = field(default_factory=list)
    census: Census = field(default_factory=Census)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.rows += tally.rows
            total.runs += tally.runs
            total.rejected += tally.rejected
            total.rejected_files += tally.rejected_files
            total.census.merge(tally.census)
        return total

    def keep(self, rows: pa.Table, file: Location) -> None:
        if len(rows):
            spill.save_run(rows, file)
            self.rows += len(rows)
            self.runs.append(file)

    def reject(self, rows: pa.Table, file: Location) -> None:
        if len(rows):
            spill.save(rows, file)
            for entry in pc.value_counts(rows["reason"]).to_pylist():
                self.rejected[entry["values"]] += entry["counts"]
            self.rejected_files.append(file)


def scatter_events(events: EventSource, folder: Location, engine: Engine, label: str) -> Tally:
    tasks = part_ranges(events.source)
    return Tally.total(engine.map(partial(_scatter, events, folder), tasks, label))


def part_ranges(source: Source) -> list[range]:
    parts = len(source.parts)
    tasks = min(parts, max(1, math.ceil(source.size / _BYTES_PER_TASK)))
    return [range(parts * task // tasks, parts * (task + 1) // tasks) for task in range(tasks)]


def _scatter(events: EventSource, folder: Location, parts: range) -> Tally:
    tally = Tally()
    blocks = (block for part in parts for block in events.read(events.parts[part]))
    for number, held in enumerate(in_runs(blocks, lambda block: len(block.rows) + len(block.rejected))):
        name = f"{parts.start}-{number}"
        for block in held:
            tally.census.add(block)
        tally.keep(pa.concat_tables(block.rows for block in held), folder / name)
        tally.reject(pa.concat_tables(block.rejected for block in held), folder / f"{name}-rejected")
    return tally


def in_runs(blocks: Iterable[Item], rows_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    held, rows = [], 0
    for block in blocks:
        held.append(block)
        rows += rows_of(block)
        if rows >= spill.RUN_ROWS:
            yield held
            held, rows = [], 0
    if held:
        yield held
