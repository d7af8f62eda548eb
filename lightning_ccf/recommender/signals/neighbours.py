"""Item-to-item weights from who liked what: nearest neighbours by cosine, and EASE (Steck 2019)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.scorers import item_blocks
from lightning_ccf.recommender.signals.terms import Floats, HeadTerm

# These bound time and memory on any log. Users are hashed to shards, so the first shards are a random sample.
MOST_LIKES = 3_000_000
MOST_KNN_ITEMS = 20_000
_CACHED_FLOATS = 2**16
NEIGHBOURS = 100
# A score is divided by this share of the user's highest before it is squashed.
KNEE = 0.2
_BLOCK_FLOATS = 2**22


def sampled_likes(log: IndexedLog, through: int) -> Sequences:
    """The likes up to and including the split `through`, of as many shards' users as MOST_LIKES allows."""
    parts: list[Sequences] = []
    for shard in range(log.log.shards):
        users = log.sequences(shard).learned(through)
        parts.append(users.only(users.liked))
        if sum(len(part.items) for part in parts) >= MOST_LIKES:
            break
    return Sequences.join(parts)


def like_matrix(users: Sequences, items: int, memory: float | None = None) -> sparse.csr_array:
    """[users, items]: log2(1 + likes), halved for every `memory` events since the latest of them."""
    events = Pairs.of(users)
    latest_first = np.flatnonzero(users.liked & (users.items < items))[::-1]
    _, first, counts = np.unique(events.codes()[latest_first], return_index=True, return_counts=True)
    chosen = latest_first[first]
    rows = events.rows[chosen]
    fading = np.exp2((chosen + 1 - users.offsets[rows + 1]) / (memory or np.inf))
    weights = (np.log2(1 + counts) * fading).astype(np.float32)
    starts = np.searchsorted(rows, np.arange(len(users) + 1))
    # With wider indices, a product would first copy those of its other matrix.
    indices = (each.astype(np.int32) for each in (events.items[chosen], starts))
    return sparse.csr_array((weights, *indices), (len(users), items))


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
        by_item, tops = by_user.T.tocsr(), []
        for block in item_blocks(size, max(1, _BLOCK_FLOATS // size)):
            cosines = torch.from_numpy((by_item[block] @ by_user).toarray())
            cosines.diagonal(block.start).zero_()
            tops.append(cosines.topk(min(NEIGHBOURS, size), dim=1, sorted=False))
        similarities, nearest = (torch.cat(part).numpy() for part in zip(*tops, strict=True))
        return cls(settings, nearest.astype(np.int32), similarities.astype(np.float32))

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

    def terms(self, history: Sequences) -> dict[str, HeadTerm]:
        likes = like_matrix(history, len(self.nearest), self.settings["memory"])
        return {"item_knn": squashed((likes @ self.weights).toarray())}


@dataclass(frozen=True, eq=False)
class Ease:
    """score = likes @ B, where B minimises |X - X B|^2 + ridge |B|^2 with a zero diagonal.

    `weights` is B for the commonest items. `settings` has the `ridge` and the history's `memory`.
    """

    settings: dict[str, Any]
    weights: Floats

    @classmethod
    def fits(cls, likes: Sequences, items: int, settings: Sequence[dict[str, Any]]) -> Iterator["Ease"]:
        """One for each of the settings."""
        matrix = like_matrix(likes, items)
        gram = torch.from_numpy((matrix.T @ matrix).toarray())
        for each in settings:
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + each["ridge"] * torch.eye(items)))
            weights = (inverse / -inverse.diagonal()).fill_diagonal_(0)
            # Rounded as it is stored, so that a saved model scores as this one does.
            yield cls(each, weights.half().float().contiguous().numpy())

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Ease":
        return cls(settings, torch.from_numpy(arrays["weights"]).float().numpy())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"weights": torch.from_numpy(self.weights).half().numpy()}

    def terms(self, history: Sequences) -> dict[str, HeadTerm]:
        likes = like_matrix(history, len(self.weights), self.settings["memory"])
        return {"ease": squashed(likes @ self.weights)}
