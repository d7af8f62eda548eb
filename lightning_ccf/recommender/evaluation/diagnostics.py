"""Per-user measures that need no held-out events: stability, and regret against a simulator's truth."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.lists import score_pairs, top_items
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer, block_items


def stability(
    network: ModelScorer,
    history: Sequences,
    seen: Pairs,
    scorer: Scorer | None = None,
    lists: NDArray[np.int64] | None = None,
) -> NDArray[np.float64]:
    """The share of each user's top 10 that stays when one event is edited; NaN for users with no history.

    The lists are the `scorer`'s, where the network is only a part of what ranks. `lists` are those
    of the unedited histories, if they have been made already.
    """
    scorer = scorer or network

    def lists_of(users: Sequences) -> NDArray[np.int64]:
        return top_items(scorer.scores(users), len(scorer.catalogue), LIST_LENGTH, seen)[0]

    before, after = lists_of(history) if lists is None else lists, lists_of(network.with_one_edit(history))
    listed = before >= 0
    stayed = (before[:, :, None] == after[:, None, :]).any(axis=2) & listed
    return np.where(
        network.falls_back(history), np.nan, stayed.sum(axis=1) / np.maximum(listed.sum(axis=1), 1)
    )


def regret(scorer: Scorer, history: Sequences, seen: Pairs, truth: Truth) -> NDArray[np.float64]:
    """The mean true chance of a like in the best possible top 10, less that in the scorer's."""
    size, true_scores = len(scorer.catalogue), _TrueScores(truth, history.users, scorer.catalogue)
    best, chances, _ = top_items(true_scores, size, LIST_LENGTH, seen)
    chosen = top_items(scorer.scores(history), size, LIST_LENGTH, seen)[0]
    pairs = Pairs(np.nonzero(chosen >= 0)[0], chosen[chosen >= 0])
    gained = np.bincount(pairs.rows, score_pairs(true_scores, size, pairs), len(history))
    return (np.where(best >= 0, chances, 0).sum(axis=1) - gained) / np.maximum((best >= 0).sum(axis=1), 1)


@dataclass(frozen=True)
class _TrueScores:
    truth: Truth
    users: pa.Array
    catalogue: Catalogue

    @property
    def block_items(self) -> int:
        return block_items(len(self.users))

    def against(self, items: slice | Tensor) -> Tensor:
        ids = (
            self.catalogue.ids[items] if isinstance(items, slice) else self.catalogue.ids.take(items.numpy())
        )
        return torch.from_numpy(self.truth.like_probabilities(self.users, ids)).float()

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        distinct, columns = items.unique(return_inverse=True)
        return self.against(distinct)[rows, columns]
