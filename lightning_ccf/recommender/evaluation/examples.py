"""A few users' histories beside their lists, for a reader of the report to judge by eye."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.log.item_features import title_column
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.ranking.lists import RankingResult

_USERS = 4
_ITEMS = 6


def examples(
    batch: EvalBatch, result: RankingResult, log: IndexedLog, with_ids: bool
) -> list[dict[str, Any]]:
    """The first users who have a history. They come in the order of their hashes, so none is picked."""
    column = title_column(log.log.manifest["item_attributes"])
    attributes = log.log.item_attributes() if column else None

    def named(items: NDArray[np.integer]) -> list[str]:
        ids = log.ids(items)
        if attributes is None:
            return ids.to_pylist()
        titles = attributes[column].take(pc.index_in(ids, attributes.column(0).combine_chunks()))
        return pc.coalesce(titles, ids).to_pylist()

    found: list[dict[str, Any]] = []
    for row in np.flatnonzero(np.diff(batch.history.offsets))[:_USERS]:
        history, listed = batch.history.take([row]), result.items[row, :_ITEMS]
        found.append(
            {
                "user": history.users[0].as_py() if with_ids else f"User {len(found) + 1}",
                "latest": named(history.items[::-1][:_ITEMS]),
                "list": named(listed[listed >= 0]),
                "hits": result.relevant[row, :_ITEMS][listed >= 0].tolist(),
            }
        )
    return found
