"""Each item's mean rating, which is saved with the model for a forecaster of ratings to read."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog


def with_rating_sums(catalogue: Catalogue, log: PreparedLog, through: int) -> pa.Table:
    """The catalogue's table, with `ratings` (a count) and `rating_sum` up to the split `through`."""
    if not log.has_rating:
        return catalogue.table
    counts, totals = _rating_sums(log, catalogue, through)
    return catalogue.table.append_column("ratings", [counts.astype(np.int64)]).append_column(
        "rating_sum", [totals]
    )


def _rating_sums(log: PreparedLog, catalogue: Catalogue, through: int) -> NDArray[np.float64]:
    sums = np.zeros((2, len(catalogue)))
    indexed = IndexedLog(log, catalogue)
    for users in (indexed.sequences(shard).learned(through) for shard in range(log.shards)):
        assert users.ratings is not None
        rated = np.isfinite(users.ratings)
        sums += [
            np.bincount(users.items[rated], weights, len(catalogue))
            for weights in (None, users.ratings[rated])
        ]
    return sums
