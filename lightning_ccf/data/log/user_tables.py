"""Users' groups or features. Such a table is spilled and read by bucket, as it may be very long."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.log.buckets import BucketRange
from lightning_ccf.data.log.layout import GROUP_PREFIX
from lightning_ccf.data.log.scatter import Tally, in_runs, part_ranges
from lightning_ccf.data.log.side_tables import SideTable
from lightning_ccf.data.reading.values import to_labels


@dataclass(frozen=True)
class UserTable:
    table: SideTable
    runs: list[Location]

    @classmethod
    def scatter(cls, table: SideTable, folder: Location, engine: Engine) -> "UserTable":
        tasks = part_ranges(table.source)
        tally = Tally.total(engine.map(partial(_scatter, table, folder), tasks, f"Reading {table.key}"))
        if not tally.rows:
            raise table.unrelated("log's users")
        return cls(table, tally.runs)

    def rows(self, span: BucketRange) -> pa.Table:
        """`user` and the other columns as text, a row for each user of this span that the table has."""
        rows = span.rows_of(self.runs)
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


def _scatter(table: SideTable, folder: Location, parts: range) -> Tally:
    tally = Tally()
    # Groups are only labels, which a report shows as they are written.
    decimal = table.source.decimal if table.key == "data.user_features" else None
    blocks = (
        pa.table(
            {"user": ids, **{GROUP_PREFIX + name: to_labels(others[name], decimal) for name in table.names}}
        )
        for ids, others in table.read(parts)
    )
    for number, held in enumerate(in_runs(blocks, len)):
        tally.keep(pa.concat_tables(held), folder / f"{parts.start}-{number}")
    return tally
