"""What misleading events do to a model: accidental ones, and ones planted to push an item.

Every draw follows from the user's key alone, so that all models meet the same events.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.metrics import NDCG
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.ranking.lists import RankingResult, top_items
from lightning_ccf.recommender.ranking.scorers import Cosines, Scorer, Scores

ACCIDENT_SHARE = 0.2
ACCIDENT_DRAWS = 3
PLANTED_EVENTS = 3
_ACCIDENTS, _PLANTED = derive_seed("accidents"), derive_seed("planted")


def with_accidents(history: Sequences, catalogue: Catalogue, draw: int) -> Sequences:
    """Each event gets a chance item with probability 1/5: half drawn by popularity, and half uniformly."""
    owner = owners(history)
    struck, where = (uniform(_ACCIDENTS, history.keys[owner], places(owner), draw, part) for part in range(2))
    events = catalogue.events[: catalogue.trained]
    totals = np.cumsum(events + events.mean())
    strays = np.searchsorted(totals, where * totals[-1])
    return replace(history, items=np.where(struck < ACCIDENT_SHARE, strays, history.items))


def accidental_ndcg(
    scorer: Scorer, batch: EvalBatch, ranked: Callable[[Scorer, EvalBatch], RankingResult]
) -> NDArray[np.float64]:
    """Each user's NDCG@10 from a history with accidents. The items that compete are those of the true one."""
    histories = (with_accidents(batch.history, scorer.catalogue, draw) for draw in range(ACCIDENT_DRAWS))
    return np.mean([ndcg_of(ranked(_Misled(scorer, each), batch)) for each in histories], axis=0)


def ndcg_of(result: RankingResult) -> NDArray[np.float64]:
    values = NDCG.per_user(torch.from_numpy(result.relevant), torch.from_numpy(result.positives), LIST_LENGTH)
    return np.where(result.positives > 0, values, np.nan)


def planted(scorer: Scorer, vectors: Tensor, history: Sequences, seen: Pairs) -> NDArray[np.float64]:
    """1 where a tail item enters the top 10 once the last 3 events are its nearest neighbours, liked.

    The attacker knows the network's item `vectors` [items, D]. NaN for a user with no history.
    """
    catalogue, owner = scorer.catalogue, owners(history)
    tail = catalogue.trained - catalogue.head
    pushed = catalogue.head + (uniform(_PLANTED, history.keys) * tail).astype(np.int64)
    unit = torch.nn.functional.normalize(vectors[: catalogue.trained].float(), dim=1)
    itself = Pairs(np.arange(len(history)), pushed)
    count = min(PLANTED_EVENTS, catalogue.trained - 1)
    neighbours = top_items(Cosines(unit[pushed], unit), catalogue.trained, count, itself)[0]
    from_end = np.diff(history.offsets)[owner] - 1 - places(owner)
    struck = from_end < count
    ratings = history.ratings
    attacked = replace(
        history,
        items=np.where(struck, neighbours[owner, np.minimum(from_end, count - 1)], history.items),
        liked=history.liked | struck,
        ratings=None
        if ratings is None
        else np.where(struck, np.fmax.reduce(ratings, initial=-np.inf), ratings),
    )
    before, after = (
        (top_items(scorer.scores(each), len(catalogue), LIST_LENGTH, seen)[0] == pushed[:, None]).any(axis=1)
        for each in (history, attacked)
    )
    return np.where(np.diff(history.offsets) > 0, after & ~before, np.nan)


@dataclass(frozen=True)
class _Misled:
    """Scores one block of users by another version of their histories."""

    scorer: Scorer
    instead: Sequences

    @property
    def catalogue(self) -> Catalogue:
        return self.scorer.catalogue

    def scores(self, history: Sequences) -> Scores:
        return self.scorer.scores(self.instead)
