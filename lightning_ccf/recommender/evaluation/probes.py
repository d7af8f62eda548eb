"""What accidental events do to a model.

Every draw follows from the user's key alone, so that all models meet the same events.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.metrics import NDCG
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.ranking.lists import RankingResult
from lightning_ccf.recommender.ranking.scorers import Scorer, Scores

ACCIDENT_SHARE = 0.2
ACCIDENT_DRAWS = 3
_ACCIDENTS = derive_seed("accidents")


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
