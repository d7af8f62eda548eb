"""What the ranks are dealt: each shard's chunks, with those of very long histories spread among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.training.chunks import chunk_counts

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
Bundle = tuple[Piece, ...]


def bundles_of(log: PreparedLog, width: int) -> tuple[Bundle, ...]:
    bundles: list[Bundle] = []
    heavy = []
    for shard in range(log.shards):
        events = log.train_lengths(shard)
        chunks = int(chunk_counts(events, width).sum())
        if events.max(initial=0) > _EVENTS_PER_PIECE:
            heavy.append((shard, chunks, int(events.sum()) // _EVENTS_PER_PIECE))
        else:
            bundles.append((Piece(shard, 0, 1, chunks),))
    bundles = bundles or [()] * sum(parts for *_, parts in heavy)
    hosts = cycle(range(len(bundles)))
    for shard, chunks, wanted in heavy:
        parts = min(wanted, len(bundles))
        for index in range(parts):
            bundles[next(hosts)] += (Piece(shard, index, parts, len(range(index, chunks, parts))),)
    return tuple(bundles)


def chunks_in(bundles: Sequence[Bundle]) -> list[int]:
    return [sum(piece.chunks for piece in bundle) for bundle in bundles]
