"""Item-to-item weights from who liked what: nearest neighbours by cosine, and EASE (Steck 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.network.products import summed_rows
from lightning_ccf.recommender.ranking.scorers import item_blocks
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.terms import Floats, HeadTerm

# These bound the time and memory that nearest neighbours take on any log.
MOST_LIKES = 3_000_000
MOST_KNN_ITEMS = 20_000
_CACHED_FLOATS = 2**16
NEIGHBOURS = 100
# A score is divided by this share of the user's highest before it is squashed.
KNEE = 0.2
_BLOCK_FLOATS = 2**22
_LIKES_AT_ONCE = 512
# Where users have liked more than this share of the items, a product is quicker with their whole rows.
_DENSE_SHARE = 0.02


def like_matrix(
    users: Sequences, items: int, memory: float | None = None, own: OwnItems | None = None
) -> sparse.csr_array:
    """[users, items]: log2(1 + likes), halved for every `memory` events since the latest of them."""
    own = own or OwnItems.among(users, items)
    kept = own.items < items
    rows = own.rows[kept]
    fading = np.exp2((own.last[kept] + 1 - users.offsets[rows + 1]) / (memory or np.inf))
    weights = (np.log2(1 + own.likes[kept]) * fading).astype(np.float32)
    starts = np.searchsorted(rows, np.arange(len(users) + 1))
    # With wider indices, a product would first copy those of its other matrix.
    indices = (each.astype(np.int32) for each in (own.items[kept], starts))
    return sparse.csr_array((weights, *indices), (len(users), items))


def gram_of(users: Sequences, own: OwnItems, items: int) -> Floats:
    """X'X [items, items] for the `like_matrix` X. It is a sum over users."""
    matrix = like_matrix(users, items, own=own)
    if matrix.nnz > _DENSE_SHARE * len(users) * items:
        return summed_rows(matrix.T.tocsr(), matrix.toarray())
    return (matrix.T @ matrix).toarray()


def squashed(scores: Floats) -> HeadTerm:
    """Keeps each user's order, and gives short and long histories one scale."""
    # In place, and a few users at a time, so that the passes stay in the cache.
    for values in torch.from_numpy(scores).split(max(1, _CACHED_FLOATS // max(1, scores.shape[1]))):
        values /= KNEE * values.amax(1, keepdim=True).clamp(min=1e-6)
        torch.copysign(values.abs().log1p_(), values, out=values)
    return HeadTerm(scores)


@dataclass(frozen=True, eq=False)
class ItemKnn:
    """score[user, j] = sum over liked items i of cosine(i, j), where j is one of i's nearest items.

    `nearest` and `similarities` are [items, NEIGHBOURS]. `settings` has the history's `memory`.
    """

    settings: dict[str, Any]
    nearest: NDArray[np.int32]
    similarities: Floats

    @classmethod
    def fit(cls, likes: Sequences, trained: int, settings: dict[str, Any]) -> "ItemKnn":
        size = min(trained, MOST_KNN_ITEMS)
        by_user = like_matrix(likes, size)
        by_user = (
            by_user @ sparse.diags_array(np.maximum((by_user * by_user).sum(axis=0), 1) ** -0.5)
        ).tocsr()
        by_item, width = by_user.T.tocsr(), min(NEIGHBOURS, size)
        nearest, similarities = np.zeros((size, width), np.int32), np.zeros((size, width), np.float32)
        for block in item_blocks(size, max(1, _BLOCK_FLOATS // size)):
            cosines = by_item[block] @ by_user
            for item, (start, stop) in enumerate(pairwise(cosines.indptr), block.start):
                others = cosines.indices[start:stop]
                values = cosines.data[start:stop] * (others != item)
                top = np.argpartition(values, -width)[-width:] if len(values) > width else slice(None)
                nearest[item, : len(values)], similarities[item, : len(values)] = others[top], values[top]
        return cls(settings, nearest, similarities)

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "ItemKnn":
        return cls(settings, **arrays)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"nearest": self.nearest, "similarities": self.similarities}

    @cached_property
    def weights(self) -> sparse.csr_array:
        size, width = self.nearest.shape
        parts = (
            self.similarities.flatten(),
            self.nearest.flatten(),
            np.arange(size + 1, dtype=np.int32) * width,
        )
        weights = sparse.csr_array(parts, (size, size))
        weights.eliminate_zeros()
        return weights

    def scores(self, likes: sparse.csr_array) -> Floats:
        """Each like adds its item's row. A sparse product would first search for the same cells."""
        size, liked = len(self.nearest), np.flatnonzero(likes.indices < len(self.nearest))
        starts = (np.searchsorted(likes.indptr, liked, side="right") - 1) * size
        scores = np.zeros(likes.shape[0] * size, np.float32)
        for block in item_blocks(len(liked), _LIKES_AT_ONCE):
            items, weights = likes.indices[liked[block]], likes.data[liked[block], None]
            cells = self.nearest.take(items, 0) + starts[block, None]
            np.add.at(scores, cells.ravel(), (self.similarities.take(items, 0) * weights).ravel())
        return scores.reshape(-1, size)

    def terms(self, history: Sequences) -> dict[str, HeadTerm]:
        likes = like_matrix(history, len(self.nearest), self.settings["memory"])
        return {"item_knn": squashed(self.scores(likes))}


@dataclass(frozen=True, eq=False)
class Ease:
    """score = likes @ B, where B minimises |X - X B|^2 + ridge |B|^2 with a zero diagonal.

    `weights` is B for the commonest items. `settings` has the `ridge` and the history's `memory`.
    """

    settings: dict[str, Any]
    weights: Floats

    @classmethod
    def fit(cls, gram: Floats, settings: dict[str, Any]) -> "Ease":
        ridged = torch.from_numpy(gram) + settings["ridge"] * torch.eye(len(gram))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(ridged))
        weights = (inverse / -inverse.diagonal()).fill_diagonal_(0)
        # Rounded as it is stored, so that a saved model scores as this one does.
        return cls(settings, weights.half().float().contiguous().numpy())

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Ease":
        return cls(settings, torch.from_numpy(arrays["weights"]).float().numpy())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"weights": torch.from_numpy(self.weights).half().numpy()}

    def scores(self, likes: sparse.csr_array) -> Floats:
        return summed_rows(likes[:, : len(self.weights)], self.weights)

    def terms(self, history: Sequences) -> dict[str, HeadTerm]:
        likes = like_matrix(history, len(self.weights), self.settings["memory"])
        return {"ease": squashed(self.scores(likes))}
