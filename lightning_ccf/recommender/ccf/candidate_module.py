"""A constrained stage that is validated beside the base model, user by user."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from lightning_ccf.core.module import world_size
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.recommender.evaluation import probes
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.horizon import USERS_PER_BLOCK
from lightning_ccf.recommender.evaluation.tally import per_user_metrics
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.module import RecommenderModule
from lightning_ccf.recommender.ranking.lists import RankingResult
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer

Values = NDArray[np.float64]


class _Measured(NamedTuple):
    """Independent samples whose means are the goal (one, or two for AUC), and each user's accident loss."""

    samples: tuple[Values, ...]
    accident_losses: Values


class CandidateModule(RecommenderModule):
    """Adds the paired figures of `ccf.auto` to validation. The base model is scored once, and let go."""

    def __init__(self, *arguments: Any, goal: str, base: Callable[[], RecommenderModel]) -> None:
        super().__init__(*arguments)
        self._goal, self._load_base = goal, base
        self._base_scorer: ModelScorer | None = None
        self._of_base: list[_Measured] = []
        self._of_own: list[_Measured] = []

    def update_validation(self, batch: EvalBatch) -> None:
        own = self._measure(*self._validate(batch), batch)
        if len(self._of_base) == len(self._of_own):
            if self._base_scorer is None:
                with torch.random.fork_rng(devices=[]):
                    self._base_scorer = self.validator.scorer_of(self._load_base().to(self.device).eval())
            base = self._base_scorer
            self._of_base.append(self._measure(base, self.validator.ranked(base, base, batch), batch))
        self._of_own.append(own)

    def finish_validation(self) -> dict[str, float]:
        # Count, sum and sum of squares: of the two samples' differences, and of the two accident losses.
        moments = np.zeros((4, 3))
        for own, base in zip(self._of_own, self._of_base, strict=False):
            for row, (mine, theirs) in enumerate(zip(own.samples, base.samples, strict=True)):
                moments[row] += _moments(mine - theirs)
            moments[2:] += _moments(own.accident_losses), _moments(base.accident_losses)
        self._of_own, self._base_scorer = [], None
        summed = torch.from_numpy(moments).to(self.device)
        if self._ranks_with_own_users > 1:
            dist.all_reduce(summed)
        counts, sums, squares = summed.cpu().numpy().T
        means = sums / np.maximum(counts, 1)
        variances_of_means = np.maximum(squares - sums * means, 0) / np.maximum(counts * (counts - 1), 1)
        return super().finish_validation() | {
            auto.GAIN: float(means[0]),
            auto.GAIN_ERROR: float(np.sqrt(variances_of_means[:2].sum())),
            auto.ACCIDENT_LOSS: float(means[2]),
            auto.BASE_ACCIDENT_LOSS: float(means[3]),
        }

    @property
    def _ranks_with_own_users(self) -> int:
        return 1 if self.validates_together else world_size()

    def _measure(self, scorer: ModelScorer, result: RankingResult, batch: EvalBatch) -> _Measured:
        config, losses = self.config.evaluation, np.zeros(0)
        if len(self._of_own) * USERS_PER_BLOCK * self._ranks_with_own_users < config.probe_users:
            losses = probes.ndcg_of(result) - probes.accidental_ndcg(
                scorer, batch, partial(self.validator.ranked, scorer)
            )
        if self._goal == "auc":
            return _Measured(placements(result.held_out_scores, result.held_out_liked), losses)
        return _Measured((per_user_metrics(result, config)[self._goal],), losses)


def placements(scores: NDArray[np.floating], liked: NDArray[np.bool_]) -> tuple[Values, Values]:
    """DeLong's samples: the share of dislikes below each like, and of likes above each dislike."""
    likes, dislikes = scores[liked], scores[~liked]
    if not len(likes) or not len(dislikes):
        return np.zeros(0), np.zeros(0)
    below = np.searchsorted(np.sort(dislikes), likes) / len(dislikes)
    return below, 1 - np.searchsorted(np.sort(likes), dislikes, side="right") / len(likes)


def _moments(values: Values) -> Values:
    known = values[np.isfinite(values)]
    return np.array([len(known), known.sum(), known @ known])
