"""The steps that an engine maps over buckets. None changes what it reads, so each can be run again."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.storage import Location
from lightning_ccf.data.log import layout, spill
from lightning_ccf.data.log.buckets import Bucket, BucketRange
from lightning_ccf.data.log.filtering import CoreFilter
from lightning_ccf.data.log.keys import shard_of, user_keys
from lightning_ccf.data.log.order_statistics import Sketch
from lightning_ccf.data.log.scatter import Tally
from lightning_ccf.data.log.sequences import offsets_of
from lightning_ccf.data.log.splits import CutSplit, LeaveOneOut, SplitRule
from lightning_ccf.data.log.user_tables import UserTable
from lightning_ccf.data.log.vocabulary import save_item_counts

ITEM_COUNTS = "item-counts"


def gather(
    test: Location | None,
    rule: CutSplit | LeaveOneOut,
    baskets: bool,
    parent: Location,
    span: BucketRange,
    rows: pa.Table,
) -> Sketch:
    bucket = Bucket.gather(rows, spill.load(span.folder(test)) if test else None)
    bucket = (bucket.with_baskets_in_order() if baskets else bucket).weighed()
    bucket.save(span.folder(parent))
    return rule.sketch(bucket)


def apply_filter(
    core: CoreFilter, rule: CutSplit | LeaveOneOut, source: Location, target: Location, span: BucketRange
) -> tuple[Sketch, Tally]:
    bucket, rejected = core.apply(Bucket.load(span.folder(source)))
    bucket.save(span.folder(target))
    tally = Tally()
    tally.reject(rejected, span.folder(target) / "rejected")
    return rule.sketch(bucket), tally


def count(rule: SplitRule, folder: Location) -> Counter[str]:
    """Leaves the item counts in the bucket's folder, and returns the totals, such as `train likes`."""
    bucket = Bucket.load(folder)
    labels, liked = rule.labels(bucket), bucket.column("liked")
    counted = bucket.column("counted")
    save_item_counts(bucket, counted & (labels == layout.TRAIN), folder / ITEM_COUNTS)
    totals = Counter(users=len(bucket.users), ties=bucket.ties(), uncounted=int((~counted).sum()))
    for split, name in enumerate(layout.SPLIT_NAMES):
        rows = labels == split
        totals[f"{name} events"] = int(rows.sum())
        totals[f"{name} likes"] = int((rows & liked).sum())
        totals[f"{name} random others"] = int((rows & bucket.randomized & ~liked).sum())
        totals[f"{name} random likes"] = int((rows & bucket.randomized & liked).sum())
        totals[f"{name} users"] = int(np.count_nonzero(np.bincount(bucket.column("user")[rows])))
    return totals


@dataclass(frozen=True)
class WriteShards:
    rule: SplitRule
    groups: UserTable | None
    features: UserTable | None
    buckets: Location
    vocabulary: Location
    out: Location

    def __call__(self, span: BucketRange) -> Counter[str]:
        """Returns how many of the users have `groups` and `features`, and all the `rows of features`."""
        bucket = Bucket.load(span.folder(self.buckets))
        labels, offsets = self.rule.labels(bucket), bucket.offsets
        index = pc.index_in(bucket.items["id"], spill.load(self.vocabulary)["id"].combine_chunks())
        events = bucket.events.select(
            [name for name in bucket.events.column_names if name not in ("user", "item", "appended", "split")]
        )
        events = events.add_column(0, "item", index.take(bucket.events["item"]))
        events = events.append_column("split", pa.array(labels))

        users = bucket.users.append_column("events", pa.array(np.diff(offsets)))
        trained = bucket.column("counted") & (labels == layout.TRAIN)
        users = users.append_column("train_events", pa.array(np.diff(offsets_of(trained)[offsets])))
        found = Counter[str]()
        if self.groups is not None:
            described = self.groups.rows(span)
            rows = pc.index_in(users["user"], described["user"].combine_chunks())
            for name in self.groups.table.names:
                users = users.append_column(
                    layout.GROUP_PREFIX + name, described[layout.GROUP_PREFIX + name].take(rows)
                )
            found["groups"] = len(rows) - rows.null_count
        if self.features is not None:
            described = self.features.rows(span)
            found["features"] = (
                pc.sum(pc.is_in(described["user"], users["user"].combine_chunks())).as_py() or 0
            )
            found["rows of features"] = len(described)
            homes = shard_of(user_keys(described["user"]), span.total_shards)
            for shard in span.shards:
                layout.write_table(described.filter(homes == shard), self.out / layout.features_file(shard))

        homes = shard_of(users["key"].to_numpy(), span.total_shards)
        for shard in span.shards:
            first, stop = np.searchsorted(homes, [shard, shard + 1])
            layout.write_table(users[first:stop], self.out / layout.users_file(shard))
            layout.write_table(events[offsets[first] : offsets[stop]], self.out / layout.events_file(shard))
        return found
