"""The first and the second step: read the raw input, and bring each bucket's rows together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import SHUFFLE_KEY, Engine, Item, Noted, Result, Rows
from lightning_ccf.data.events.reader import EventSource
from lightning_ccf.data.health import Census
from lightning_ccf.data.log import spill
from lightning_ccf.data.log.buckets import BucketRange
from lightning_ccf.data.log.keys import first_prefix, prefixes, user_keys
from lightning_ccf.data.reading.source import Source

# Small files are read together, since a shuffle cuts each table into a piece for every bucket.
_BYTES_PER_TASK = 16 << 20
_TABLE_ROWS = 1_500_000


@dataclass
class Tally:
    """What a step kept and rejected, with the files that hold the rejected rows, in their order."""

    rows: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    rejected_files: list[Location] = field(default_factory=list)
    census: Census = field(default_factory=Census)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.rows += tally.rows
            total.rejected += tally.rejected
            total.rejected_files += tally.rejected_files
            total.census.merge(tally.census)
        return total

    def reject(self, rows: pa.Table, file: Location) -> None:
        if len(rows):
            spill.save(rows, file)
            for entry in pc.value_counts(rows["reason"]).to_pylist():
                self.rejected[entry["values"]] += entry["counts"]
            self.rejected_files.append(file)


def read_events(
    events: EventSource, scratch: Location, engine: Engine, label: str
) -> AbstractContextManager[Rows]:
    """The notes are tallies."""
    return engine.read(partial(_events, events, scratch), part_ranges(events.source), label, scratch)


def by_bucket(
    rows: Rows, spans: Sequence[BucketRange], step: Callable[[BucketRange, pa.Table], Result], label: str
) -> list[Result]:
    starts = [first_prefix(span.shards.start, span.total_shards) for span in spans]
    return rows.by_range(starts, lambda number, table: step(spans[number], table), label)


def save_by_bucket(rows: Rows, spans: Sequence[BucketRange], parent: Location, label: str) -> Location:
    """For a table that a later step joins to the log."""
    by_bucket(rows, spans, lambda span, table: spill.save(table, span.folder(parent)), label)
    return parent


def keyed_by_user(tables: Iterable[pa.Table]) -> pa.Table:
    """The rows with their keys, and in that order."""
    table = pa.concat_tables(tables).combine_chunks()
    keys = prefixes(user_keys(table["user"]))
    return table.append_column(SHUFFLE_KEY, [keys]).take(np.argsort(keys, kind="stable"))


def part_ranges(source: Source) -> list[range]:
    parts = len(source.parts)
    tasks = min(parts, max(1, math.ceil(source.size / _BYTES_PER_TASK)))
    return [range(parts * task // tasks, parts * (task + 1) // tasks) for task in range(tasks)]


def _events(events: EventSource, folder: Location, parts: range) -> Iterator[Noted]:
    blocks = (block for part in parts for block in events.read(events.parts[part]))
    for number, held in enumerate(in_runs(blocks, lambda block: len(block.rows) + len(block.rejected))):
        table = keyed_by_user(block.rows for block in held)
        tally = Tally(len(table))
        for block in held:
            tally.census.add(block)
        tally.reject(pa.concat_tables(block.rejected for block in held), folder / f"{parts.start}-{number}")
        yield Noted(table, tally)


def in_runs(blocks: Iterable[Item], rows_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    held, rows = [], 0
    for block in blocks:
        held.append(block)
        rows += rows_of(block)
        if rows >= _TABLE_ROWS:
            yield held
            held, rows = [], 0
    if held:
        yield held
