"""Groups shards' chunks for dealing to the ranks, so that very long histories are spread among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.recommender.network.batching.chunks import chunk_counts

# A shard with a very long history is cut into pieces of about this size, and those are dealt with the other
# shards. Ranks get equally many chunks, so each must get its share of the long ones.
_EVENTS_PER_PIECE = 50_000


@dataclass(frozen=True)
class Piece:
    """Every `of`-th chunk of a shard, starting at `index`."""

    shard: int
    index: int
    of: int
    chunks: int


# Pieces whose chunks are shuffled together and dealt as one shard.
ShardGroup = tuple[Piece, ...]


def shard_groups_of(lengths: Iterable[NDArray[np.int64]], width: int) -> tuple[ShardGroup, ...]:
    """Make the groups. `lengths` has, for each shard, the number of events of each of its users."""
    groups: list[ShardGroup] = []
    heavy = []
    for shard, events in enumerate(lengths):
        chunks = int(chunk_counts(events, width).sum())
        if events.max(initial=0) > _EVENTS_PER_PIECE:
            heavy.append((shard, chunks, int(events.sum()) // _EVENTS_PER_PIECE))
        else:
            groups.append((Piece(shard, 0, 1, chunks),))
    groups = groups or [()] * sum(parts for *_, parts in heavy)
    hosts = cycle(range(len(groups)))
    for shard, chunks, wanted in heavy:
        parts = min(wanted, len(groups))
        for index in range(parts):
            groups[next(hosts)] += (Piece(shard, index, parts, len(range(index, chunks, parts))),)
    return tuple(groups)


def chunks_in(groups: Sequence[ShardGroup]) -> list[int]:
    return [sum(piece.chunks for piece in group) for group in groups]
