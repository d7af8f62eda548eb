"""User-based and item-based nearest neighbours, by cosine over training likes."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_ccf.data.log.prepared import TRAIN, Sequences
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.ranking.scorers import block_items, item_blocks

NEIGHBOURS = 100
_ROWS_PER_BLOCK = 64


class KnnScorer:
    """Holds all training likes as a sparse matrix, which is why these baselines are for smaller logs."""

    def __init__(self, kind: str, log: IndexedLog, catalogue: Catalogue, through: int = TRAIN) -> None:
        """`through` is the last split that it learns."""
        self.catalogue = catalogue
        users = Sequences.join([log.sequences(shard) for shard in range(log.log.shards)])
        self._keys = users.keys
        self._likes = self._likes_of(users.learned(through))
        self._by_item = kind == "item_knn"
        self._unit = _unit_rows(self._likes.T.tocsr() if self._by_item else self._likes)
        if self._by_item:
            self._neighbours = _nearest(self._unit, self._unit, *[np.arange(len(catalogue))] * 2)

    def scores(self, history: Sequences) -> "_SparseScores":
        likes = self._likes_of(history)
        if self._by_item:
            return _SparseScores((likes @ self._neighbours).tocsc())
        return _SparseScores(
            (_nearest(_unit_rows(likes), self._unit, history.keys, self._keys) @ self._likes).tocsc()
        )

    def _likes_of(self, users: Sequences) -> sparse.csr_array:
        liked = users.only(users.liked & (users.items < len(self.catalogue)))
        ones = np.ones(len(liked.items), np.float32)
        return sparse.csr_array(
            (ones, (owners(liked), liked.items)), (len(users), len(self.catalogue))
        ).sign()


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return (sparse.diags_array(1 / np.sqrt(np.maximum(matrix.sum(axis=1), 1))) @ matrix).tocsr()


def _nearest(
    queries: sparse.csr_array, pool: sparse.csr_array, query_keys: np.ndarray, pool_keys: np.ndarray
) -> sparse.csr_array:
    """Each query's similarities to its nearest rows of the pool, leaving out the row with its own key."""
    blocks, transposed = [], pool.T.tocsr()
    for block in item_blocks(queries.shape[0], _ROWS_PER_BLOCK):
        similar = (queries[block] @ transposed).tocoo()
        others = np.flatnonzero(query_keys[block][similar.row] != pool_keys[similar.col])
        order = others[np.lexsort((similar.col[others], -similar.data[others], similar.row[others]))]
        kept = order[places(similar.row[order]) < NEIGHBOURS]
        blocks.append(
            sparse.csr_array((similar.data[kept], (similar.row[kept], similar.col[kept])), similar.shape)
        )
    return sparse.vstack(blocks, format="csr")


@dataclass(frozen=True)
class _SparseScores:
    matrix: sparse.csc_array

    @property
    def block_items(self) -> int:
        return block_items(self.matrix.shape[0])

    def against(self, items: slice | Tensor) -> Tensor:
        columns = items if isinstance(items, slice) else items.numpy()
        return torch.from_numpy(self.matrix[:, columns].toarray(order="C")).float()

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix[rows.numpy().copy(), items.numpy().copy()]).float()
