"""Users' groups or features. Such a table is shuffled like the log, as it may be very long."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Noted
from lightning_ccf.data.log import spill
from lightning_ccf.data.log.buckets import BucketRange
from lightning_ccf.data.log.layout import GROUP_PREFIX
from lightning_ccf.data.log.scatter import in_runs, keyed_by_user, part_ranges, save_by_bucket
from lightning_ccf.data.log.side_tables import SideTable
from lightning_ccf.data.reading.values import to_labels


@dataclass(frozen=True)
class UserTable:
    table: SideTable
    folder: Location

    @classmethod
    def shuffled(
        cls, table: SideTable, spans: Sequence[BucketRange], folder: Location, engine: Engine
    ) -> "UserTable":
        label = f"Reading {table.key}"
        with engine.read(partial(_read, table), part_ranges(table.source), label, folder) as rows:
            if not any(rows.notes):
                raise table.unrelated("log's users")
            return cls(table, save_by_bucket(rows, spans, folder, label))

    def rows(self, span: BucketRange) -> pa.Table:
        """`user` and the other columns as text, a row for each user of this span that the table has."""
        rows = spill.load(span.folder(self.folder))
        if len(pc.unique(rows["user"])) < len(rows):
            rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])
            if len(pc.unique(rows["user"])) < len(rows):
                raise self.table.repeated(rows["user"])
        return rows

    def coverage(self, found: int, users: int, otherwise: str) -> list[str]:
        if not found:
            raise self.table.unrelated("log's users")
        lacking = f"{self.table.key} lacks {users - found:,} of the {users:,} users, who {otherwise}."
        return [lacking] if found < users else []


def _read(table: SideTable, parts: range) -> Iterator[Noted]:
    # Groups are only labels, which a report shows as they are written.
    decimal = table.source.decimal if table.key == "data.user_features" else None
    blocks = (
        pa.table(
            {"user": ids, **{GROUP_PREFIX + name: to_labels(others[name], decimal) for name in table.names}}
        )
        for ids, others in table.read(parts)
    )
    for held in in_runs(blocks, len):
        yield Noted(keyed_by_user(held), sum(map(len, held)))
