"""Leaving out users and items with few events, until every one that remains has enough (the k-core)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.log import spill
from lightning_ccf.data.log.buckets import Bucket
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.vocabulary import save_item_counts, total_item_counts


@dataclass(frozen=True)
class CoreFilter:
    """Given the items that must go, the users that must go follow within each bucket.

    Events of a separate test log neither count nor go.
    """

    config: LogConfig
    rare_items: Location | None = None

    @classmethod
    def settled(
        cls, config: LogConfig, buckets: Sequence[Location], scratch: Location, engine: Engine
    ) -> "CoreFilter":
        current, rare_before = cls(config), 0
        while config.min_item_events > 1:
            name = f"counts-{rare_before}"
            files = engine.map(partial(current._count, name), buckets, "Filtering")
            counts = total_item_counts(files)
            rare = counts.filter(pc.less(counts["events"], config.min_item_events))
            if len(rare) == rare_before:
                break
            rare_before = len(rare)
            spill.save(rare.select(["id"]), scratch / f"rare-items-{rare_before}")
            current = cls(config, scratch / f"rare-items-{rare_before}")
        return current

    def apply(self, bucket: Bucket) -> tuple[Bucket, pa.Table]:
        """What stays, and the other events as rejected rows."""
        rare_item, rare_user = self._dropped(bucket)
        dropped = rare_item | rare_user
        users = bucket.users["user"].take(bucket.column("user")[dropped])
        items = bucket.items["id"].take(bucket.column("item")[dropped])
        rejected = {
            "file": pa.repeat(pa.scalar(self.config.path, pa.string()), len(users)),
            "line": pa.nulls(len(users), pa.int64()),
            "reason": pc.if_else(
                rare_item[dropped], "item below data.min_item_events", "user below data.min_user_events"
            ),
            "text": pc.binary_join_element_wise(users, items, ","),
        }
        return bucket.only(~dropped), pa.table(rejected)

    def _count(self, name: str, folder: Location) -> Location:
        bucket = Bucket.load(folder)
        rare_item, rare_user = self._dropped(bucket)
        save_item_counts(bucket, ~(rare_item | rare_user | bucket.column("appended")), folder / name)
        return folder / name

    def _dropped(self, bucket: Bucket) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        user, main = bucket.column("user"), ~bucket.column("appended")
        rare_item = np.zeros(len(user), bool)
        if self.rare_items is not None:
            rare = pc.is_in(bucket.items["id"], spill.load(self.rare_items)["id"].combine_chunks())
            rare_item = rare.to_numpy()[bucket.column("item")] & main
        left = main & ~rare_item
        events = np.bincount(user[left], minlength=len(bucket.users))
        return rare_item, left & (events[user] < self.config.min_user_events)
