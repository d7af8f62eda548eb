"""Each item's mean training rating, which is saved with the model for a forecaster of ratings to read."""

from functools import partial, reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.task import Engine
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue

_SHARDS_PER_TASK = 16


def with_rating_sums(catalogue: Catalogue, log: PreparedLog, engine: Engine) -> pa.Table:
    """The catalogue's table, with `ratings` (a count) and `rating_sum` if the log has ratings."""
    if not log.has_rating:
        return catalogue.table
    groups = [
        range(first, min(first + _SHARDS_PER_TASK, log.shards))
        for first in range(0, log.shards, _SHARDS_PER_TASK)
    ]
    sums = partial(_rating_sums, log, len(catalogue))
    # One group is quicker done here than sent anywhere.
    parts = map(sums, groups) if len(groups) == 1 else engine.map(sums, groups, "Averaging ratings")
    counts, totals = reduce(np.add, parts)
    return catalogue.table.append_column("ratings", [counts.astype(np.int64)]).append_column(
        "rating_sum", [totals]
    )


def _rating_sums(log: PreparedLog, items: int, shards: range) -> NDArray[np.float64]:
    sums = np.zeros((2, items))
    for shard in shards:
        users = log.sequences(shard)
        assert users.ratings is not None
        rated = (users.split == TRAIN) & np.isfinite(users.ratings)
        sums += [np.bincount(users.items[rated], weights, items) for weights in (None, users.ratings[rated])]
    return sums
