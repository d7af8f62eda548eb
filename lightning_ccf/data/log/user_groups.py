"""Users' group labels. Their table is spilled and joined by bucket, as it may be as long as the users."""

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
from lightning_ccf.data.reading.values import to_ids


@dataclass(frozen=True)
class UserGroups:
    table: SideTable
    runs: list[Location]

    @classmethod
    def scatter(cls, table: SideTable, folder: Location, engine: Engine) -> "UserGroups":
        tasks = part_ranges(table.source)
        tally = Tally.total(engine.map(partial(_scatter, table, folder), tasks, "Reading user groups"))
        if not tally.rows:
            raise table.unrelated("log's users")
        return cls(table, tally.runs)

    def joined(self, users: pa.Table, span: BucketRange) -> tuple[pa.Table, int]:
        """The users with their labels, and how many of them the table has."""
        labels = span.rows_of(self.runs)
        if len(pc.unique(labels["user"])) < len(labels):
            labels = labels.group_by(labels.column_names, use_threads=False).aggregate([])
            if len(pc.unique(labels["user"])) < len(labels):
                raise self.table.repeated(labels["user"])
        rows = pc.index_in(users["user"], labels["user"].combine_chunks())
        for name in self.table.names:
            users = users.append_column(GROUP_PREFIX + name, labels[GROUP_PREFIX + name].take(rows))
        return users, len(rows) - rows.null_count

    def coverage(self, grouped: int, users: int) -> list[str]:
        if not grouped:
            raise self.table.unrelated("log's users")
        lacking = f"{self.table.key} lacks {users - grouped:,} of the {users:,} users, who are in no group."
        return [lacking] if grouped < users else []


def _scatter(table: SideTable, folder: Location, parts: range) -> Tally:
    tally = Tally()
    blocks = (
        pa.table({"user": ids, **{GROUP_PREFIX + name: to_ids(others[name]) for name in table.names}})
        for ids, others in table.read(parts)
    )
    for number, held in enumerate(in_runs(blocks, len)):
        tally.keep(pa.concat_tables(held), folder / f"{parts.start}-{number}")
    return tally
