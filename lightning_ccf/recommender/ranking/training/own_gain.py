"""What the variants of a network do to its own lists, where no ranker serves beside it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.evaluation.tally import per_user_metrics
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.lists import RankingResult
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.training.network_gain import Judged, NetworkGain


class OwnGain(NetworkGain):
    is_patient = False

    def __init__(self, config: EvaluationConfig, goal: str) -> None:
        super().__init__()
        self._config, self._goal = config, goal

    def _part(self, block: int, batch: EvalBatch, _: Scores, ranked: Callable[[], RankingResult]) -> Any:
        result, keys = ranked(), batch.history.keys
        if self._goal == "auc":
            return keys[owners(batch.held_out)], result.held_out_scores, result.held_out_liked
        has_likes = result.positives > 0
        return keys[has_likes], per_user_metrics(result, self._config)[self._goal][has_likes]

    def _judged(self, parts: Sequence[Any]) -> Judged:
        keys, *columns = map(np.concatenate, zip(*parts, strict=True))
        return Judged.by_auc(keys, *columns) if self._goal == "auc" else Judged(keys, columns[0], len(keys))
