"""Counting items over buckets, and giving each its index."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.data.log import spill
from lightning_ccf.data.log.buckets import Bucket

_MERGE_ROWS = 4_000_000


def save_item_counts(bucket: Bucket, counted: NDArray[np.bool_], file: Location) -> None:
    """Lists every item of the bucket, with its events and likes among the counted events."""
    item, size = bucket.column("item"), len(bucket.items)
    events = np.bincount(item[counted], minlength=size)
    likes = np.bincount(item[counted & bucket.column("liked")], minlength=size)
    spill.save(pa.table({"id": bucket.items["id"], "events": events, "likes": likes}), file)


def total_item_counts(files: Iterable[Location]) -> pa.Table:
    """Merges as it reads, so that memory follows the catalogue and not the log."""
    held: list[pa.Table] = []
    for file in files:
        if sum(map(len, held[1:])) > max(_MERGE_ROWS, sum(map(len, held[:1]))):
            held = [_summed(held)]
        held.append(spill.load(file))
    return _summed(held)


def _summed(tables: list[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(tables).group_by("id", use_threads=False)
    sums = groups.aggregate([("events", "sum"), ("likes", "sum")])
    return pa.table({"id": sums["id"], "events": sums["events_sum"], "likes": sums["likes_sum"]})


@dataclass(frozen=True)
class Vocabulary:
    items: pa.Table
    trained: int
    featured: int

    @classmethod
    def of(cls, counts: pa.Table, with_features: pa.Array | None) -> "Vocabulary":
        seen = pc.greater(counts["events"], 0)
        trained = counts.filter(seen).sort_by([("events", "descending"), ("id", "ascending")])
        rest = counts["id"].filter(pc.invert(seen)).combine_chunks()
        featured = pa.array([], pa.string())
        if with_features is not None:
            featured = _without(with_features, trained["id"].combine_chunks())
            rest = _without(rest, featured)
        untrained = pa.concat_arrays([featured.sort(), rest.sort()])
        zeros = np.zeros(len(untrained), np.int64)
        items = pa.concat_tables([trained, pa.table({"id": untrained, "events": zeros, "likes": zeros})])
        return cls(items.combine_chunks(), len(trained), len(trained) + len(featured))


def _without(ids: pa.Array, others: pa.Array) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, others)))
