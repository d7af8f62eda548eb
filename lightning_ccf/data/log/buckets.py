"""A bucket is all the events of one range of users: the unit that the later steps work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix
from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.config import ORIGIN, UNDOES
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log import spill
from lightning_ccf.data.log.counting import counted_events, standing_likes
from lightning_ccf.data.log.keys import PREFIXES, user_keys, words_of
from lightning_ccf.data.log.sequences import offsets_of

EVENTS_PER_SHARD = 250_000
SHARDS_PER_BUCKET = 6


@dataclass(frozen=True)
class BucketRange:
    """The consecutive shards that one bucket turns into."""

    shards: range
    total_shards: int

    @classmethod
    def covering(cls, events: int) -> list["BucketRange"]:
        return cls.of_shards(min(math.ceil(events / EVENTS_PER_SHARD), PREFIXES))

    @classmethod
    def of_shards(cls, shards: int) -> list["BucketRange"]:
        count = math.ceil(shards / SHARDS_PER_BUCKET)
        return [cls(range(shards * b // count, shards * (b + 1) // count), shards) for b in range(count)]

    def folder(self, parent: Location) -> Location:
        return parent / str(self.shards.start)


@dataclass(frozen=True)
class Bucket:
    """`events` is sorted by user; its `user` and `item` are rows of `users` and `items`.

    `users` (user, key) is sorted by key. Events marked `appended` come from a separate test log.
    """

    events: pa.Table
    users: pa.Table
    items: pa.Table

    @classmethod
    def gather(cls, main: pa.Table, test: pa.Table | None) -> "Bucket":
        """From rows in file order, which tied times keep."""
        rows = main
        if test is not None:
            shared = [name for name in main.column_names if name in test.column_names]
            rows = pa.concat_tables([main, test.select(shared)], promote_options="default")
        user, user_ids = _encode(rows["user"])
        item, item_ids = _encode(rows["item"])
        users = pa.table({"user": user_ids, "key": user_keys(user_ids)})
        by_key = pc.sort_indices(users, [("key", "ascending"), ("user", "ascending")]).to_numpy()
        rank = np.empty(len(users), np.int32)
        rank[by_key] = np.arange(len(users))
        user = rank[user]

        appended = np.arange(len(rows)) >= len(main)
        groups = user.astype(np.int64) * 2 + appended
        order = _in_groups(groups)
        if "time" in rows.column_names:
            groups, times = groups[order], rows["time"].fill_null(0).to_numpy()[order]
            # Most logs are written in order of time, and only the users who are not need the slow sort.
            is_late = (times[1:] < times[:-1]) & (groups[1:] == groups[:-1])
            late = np.flatnonzero(np.isin(groups, groups[1:][is_late]))
            by_time = late[np.argsort(times[late], kind="stable")]
            order[late] = order[by_time[_in_groups(groups[by_time])]]

        others = {name: rows[name] for name in rows.column_names if name not in ("user", "item")}
        events = pa.table({"user": user, "item": item, "appended": appended, **others})
        return cls(events.combine_chunks().take(order), users.take(by_key), pa.table({"id": item_ids}))

    @classmethod
    def load(cls, folder: Location) -> "Bucket":
        return cls(*(spill.load(folder / name) for name in ("events", "users", "items")))

    def save(self, folder: Location) -> None:
        for name in ("events", "users", "items"):
            spill.save(getattr(self, name), folder / name)

    def column(self, name: str) -> NDArray:
        column = self.events[name]
        return (column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column).to_numpy()

    @cached_property
    def randomized(self) -> NDArray[np.bool_]:
        has_flags = "randomized" in self.events.column_names
        return self.column("randomized") if has_flags else np.zeros(len(self.events), bool)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        return offsets_of(np.bincount(self.column("user"), minlength=len(self.users)))

    def only(self, mask: NDArray[np.bool_]) -> "Bucket":
        """Without the other events, and without the users and items that only they had."""
        events, tables = self.events.filter(mask), []
        for name, table in (("user", self.users), ("item", self.items)):
            used, rows = np.unique(events[name].to_numpy(), return_inverse=True)
            events = events.set_column(events.column_names.index(name), name, pa.array(rows, pa.int32()))
            tables.append(table.take(used))
        return Bucket(events, *tables)

    def contents(self, without: Sequence[str] = ()) -> NDArray[np.uint64]:
        """A hash of each event as it was read. It is the same for equal events, wherever they stand."""
        unread = {"user", "item", "appended", "split", ORIGIN, UNDOES, *without}
        others = set(self.events.column_names) - unread
        return mix(
            self.users["key"].to_numpy()[self.column("user")],
            user_keys(self.items["id"])[self.column("item")],
            *words_of(self.events.select(list(others))),
        )

    def weighed(self) -> "Bucket":
        """With the likes that were taken back undone, and a column that says which events are `counted`."""
        events, main = self.events, ~self.column("appended")
        users = self.column("user")
        pairs = users.astype(np.int64) << 32 | self.column("item")
        if UNDOES in events.column_names:
            times = self.column("time") if "time" in events.column_names else np.arange(len(events))
            liked = self.column("liked").copy()
            liked[main] = standing_likes(pairs[main], times[main], liked[main], self.column(UNDOES)[main])
            events = events.drop_columns(UNDOES)
            events = events.set_column(events.column_names.index("liked"), "liked", [liked])
        if self.randomized.any():
            # A like that is logged apart from its impression belongs to it, within the same day in UTC.
            days = self.column("time") // DAY if "time" in events.column_names else 0
            shown = mix(pairs, days)
            flags = self.randomized | (main & self.column("liked") & np.isin(shown, shown[self.randomized]))
            events = events.set_column(events.column_names.index("randomized"), "randomized", [flags])
        counted = np.ones(len(events), bool)
        counted[main] = counted_events(users[main], pairs[main])
        return replace(self, events=events.append_column("counted", [counted]))

    def with_baskets_in_order(self) -> "Bucket":
        """Events of one user and time are sorted by their hash, so that their order in the file is lost."""
        changes = [np.diff(self.column(name).astype(np.int64)) != 0 for name in ("user", "appended", "time")]
        basket = np.cumsum(np.append(False, np.logical_or.reduce(changes)))[: len(self.events)]
        tied = np.flatnonzero(np.bincount(basket)[basket] > 1)
        if not len(tied):
            return self
        order = np.arange(len(basket))
        order[tied] = tied[
            np.lexsort((replace(self, events=self.events.take(tied)).contents(), basket[tied]))
        ]
        return replace(self, events=self.events.take(order))

    def ties(self) -> int:
        """Events that share their time with another event of their user."""
        if "time" not in self.events.column_names:
            return 0
        main = ~self.column("appended")
        user, time = self.column("user")[main], self.column("time")[main]
        same = (user[1:] == user[:-1]) & (time[1:] == time[:-1])
        return int((np.append(same, False) | np.append(False, same)).sum())


def _in_groups(groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable order of the groups. One plain sort of packed words is several times faster than numpy's."""
    return np.sort(groups << 32 | np.arange(len(groups))) & 0xFFFFFFFF


def _encode(ids: pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    encoded = ids.combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary
