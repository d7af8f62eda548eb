"""The per-user measures of what CCF promises. NaN stands for a user whom a measure does not concern."""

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
from lightning_ccf.recommender.ranking.lists import RankingResult, rank
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer, item_blocks

Columns = dict[str, NDArray[np.float64]]
MEANINGS = {
    "log_loss": "cross-entropy of the chances of a like (lower is better)",
    "accident_ndcg": "NDCG when a fifth of each history is replaced by accidental events",
    "accident_loss": "NDCG lost to those accidental events (lower is better)",
    "do_error": "squared error against the true chance of a like (lower is better)",
}
_MOST_ITEMS_FOR_DO_ERROR = 2000
_LEAST_CHANCE = 1e-7


def log_loss(batch: EvalBatch, result: RankingResult) -> Columns:
    """For scores that are chances: each user's mean over the rated items that the model knows, and count."""
    is_known = np.isfinite(result.held_out_scores)
    chances, owner = result.held_out_scores[is_known].astype(np.float64), owners(batch.held_out)[is_known]
    losses = -np.log(np.where(result.held_out_liked[is_known], chances, 1 - chances).clip(_LEAST_CHANCE))
    rows, sums = (np.bincount(owner, each, len(batch.held_out)).astype(np.float64) for each in (None, losses))
    return {"log_loss": np.where(rows > 0, sums / rows.clip(1), np.nan), f"{WEIGHT_PREFIX}log_loss": rows}


def under_accidents(
    scorer: Scorer, batch: EvalBatch, result: RankingResult, config: EvaluationConfig, is_probed: bool
) -> Columns:
    """A block that is not probed gets the columns, empty."""
    accidental = np.full(len(batch.history), np.nan)
    if is_probed:
        accidental = probes.accidental_ndcg(scorer, batch, partial(rank, config=config))
    return {
        f"accident_ndcg@{LIST_LENGTH}": accidental,
        f"accident_loss@{LIST_LENGTH}": probes.ndcg_of(result) - accidental,
    }


def do_error(scorer: Scorer, history: Sequences, truth: Truth) -> NDArray[np.float64]:
    """Each user's mean squared error against P(like | user, do(item)), over at most 2,000 items.

    The `scorer` is a ranker of likes, or a network that has learned likes and dislikes.
    """
    catalogue, scores = scorer.catalogue, scorer.scores(history)
    items = np.arange(0, catalogue.trained, -(-catalogue.trained // _MOST_ITEMS_FOR_DO_ERROR))
    blocks = item_blocks(len(items), scores.block_items)
    chances = torch.cat([scores.against(torch.from_numpy(items[block])) for block in blocks], 1).cpu()
    if isinstance(scorer, ModelScorer):
        # A mixture of several passes gives the log of a chance, and a single pass its logit.
        chances = chances.sigmoid() if scorer.do is None else chances.exp()
    errors = (chances.numpy() - truth.like_probabilities(history.users, catalogue.ids.take(items))) ** 2
    return np.where(catalogue.knows_an_event(history), errors.mean(axis=1, dtype=np.float64), np.nan)
