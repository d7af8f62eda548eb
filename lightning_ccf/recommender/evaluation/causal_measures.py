"""The per-user measures of what CCF promises. NaN stands for a user whom a measure does not concern."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.recommender.evaluation import probes
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, WEIGHT_PREFIX, EvaluationConfig
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.lists import RankingResult, rank, seen_pairs, top_items
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer

Columns = dict[str, NDArray[np.float64]]
MEANINGS = {
    "tail_recall": "recall of the targets outside the most popular fifth",
    "snips_like_rate": "rate of likes if the list were shown, estimated from the held-out ratings",
    "accident_ndcg": "NDCG when a fifth of each history is replaced by accidental events",
    "accident_loss": "NDCG lost to those accidental events (lower is better)",
    "planted": "users whose list gains a tail item after three planted events (lower is better)",
    "do_error": "squared error against the true chance of a like (lower is better)",
}
_MOST_ITEMS_FOR_DO_ERROR = 2000


@dataclass(frozen=True)
class CausalMeasures:
    """`inverse_propensities` weights held-out events, and gives None where they were shown at random.

    `truth` is given only for a network whose scores are the logits of a like.
    """

    config: EvaluationConfig
    network: ModelScorer
    inverse_propensities: Callable[[Sequences], NDArray[np.float64] | None]
    truth: Truth | None

    def of_ranking(self, batch: EvalBatch, result: RankingResult) -> Columns:
        """Those that the ranking gives at no further cost."""
        likes = batch.held_out.only(result.held_out_liked)
        found = result.held_out_ranks[result.held_out_liked] <= LIST_LENGTH
        catalogue = self.network.catalogue
        in_tail = (likes.items >= catalogue.head) & (likes.items < catalogue.trained)
        columns = _weighted_mean(f"tail_recall@{LIST_LENGTH}", likes, found, in_tail)
        if (weights := self.inverse_propensities(likes)) is not None:
            columns |= _weighted_mean(f"snips_recall@{LIST_LENGTH}", likes, found, weights)
        return columns

    def of_lists(self, scorer: Scorer, batch: EvalBatch) -> Columns:
        """The off-policy estimate of the rate of likes in the top 10, where dislikes are held out too."""
        if batch.candidates != "rated":
            return {}
        rated, seen = batch.held_out, seen_pairs(batch, self.config)
        lists = top_items(scorer.scores(batch.history), len(scorer.catalogue), LIST_LENGTH, seen)[0]
        listed = (lists[owners(rated)] == rated.items[:, None]).any(axis=1)
        weights = self.inverse_propensities(rated)
        weights = listed if weights is None else listed * weights
        return _weighted_mean(f"snips_like_rate@{LIST_LENGTH}", rated, rated.liked, weights)

    def of_probes(self, scorer: Scorer, batch: EvalBatch, result: RankingResult, probed: bool) -> Columns:
        """Those that need the users scored again. A block that is not `probed` gets the columns, empty."""
        if not self.config.probe_users:
            return {}
        accidental, pushed, error = np.full((3, len(batch.history)), np.nan)
        if probed:
            accidental = probes.accidental_ndcg(scorer, batch, partial(rank, config=self.config))
            seen = seen_pairs(batch, self.config)
            pushed = probes.planted(scorer, self.network.rows[:, :-1], batch.history, seen)
            if self.truth is not None:
                error = do_error(self.network, batch.history, self.truth)
        return {
            f"accident_ndcg@{LIST_LENGTH}": accidental,
            f"accident_loss@{LIST_LENGTH}": probes.ndcg_of(result) - accidental,
            f"planted@{LIST_LENGTH}": pushed,
        } | ({} if self.truth is None else {"do_error": error})


def do_error(network: ModelScorer, history: Sequences, truth: Truth) -> NDArray[np.float64]:
    """Each user's mean squared error against P(like | user, do(item)), over at most 2,000 items."""
    trained = network.catalogue.trained
    items = np.arange(0, trained, -(-trained // _MOST_ITEMS_FOR_DO_ERROR))
    scores = network.scores(history).against(torch.from_numpy(items))
    # The do-expectation's score is a log probability, and the plain one a logit.
    chances = (scores.sigmoid() if network.do is None else scores.exp()).cpu().numpy()
    errors = (chances - truth.like_probabilities(history.users, network.catalogue.ids.take(items))) ** 2
    return np.where(network.falls_back(history), np.nan, errors.mean(axis=1, dtype=np.float64))


def _weighted_mean(name: str, events: Sequences, values: NDArray, weights: NDArray) -> Columns:
    """Each user's weighted mean and total weight, from which the mean over all events follows."""
    totals, sums = (np.bincount(owners(events), each, len(events)) for each in (weights, weights * values))
    means = np.divide(sums, totals, out=np.full(len(events), np.nan), where=totals > 0)
    return {name: means, WEIGHT_PREFIX + name: totals.astype(np.float64)}
