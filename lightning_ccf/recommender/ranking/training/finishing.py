"""Turns a run's ranker stages into what a saved model holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.seeds import uniform
from lightning_ccf.data.log.prepared import VALIDATION, PreparedLog
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.evaluation.batch import eval_batches
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.boosting import Trees, booster_of, joined
from lightning_ccf.recommender.ranking.like_ranker import LikeRanker
from lightning_ccf.recommender.ranking.lists import exactly, seen_pairs
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.ranking.training.blending import BlendLists
from lightning_ccf.recommender.ranking.training.like_weights import (
    ShownRows,
    learn_from_logged,
    learn_from_randomized,
)
from lightning_ccf.recommender.ranking.training.made import Made
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.signals.choosing import Validation

_LIKED_ROWS, _OTHER_ROWS = 20_000, 70_000
_USERS_FOR_THE_LEVEL, _ITEMS_FOR_THE_LEVEL = 512, 32


def fit_weights(scorer: TwoStages, data: TrainingData, plan: Plan) -> None:
    """Fit the few weights of the `scorer`'s ranker on the validation rows."""
    ranker, config, horizon = scorer.ranker, data.config.evaluation, plan.horizon
    if isinstance(ranker, LikeRanker):
        logged = Validation.of(data.indexed, "rated", config, replace(horizon, randomized=()))
        is_logit = scorer.network is None or LOSSES.load(plan.loss).learns_from_dislikes
        learn_from_logged(ranker, ShownRows.among(scorer, logged.batches), is_logit)
        add_randomized_rows(scorer, data.log, VALIDATION, horizon)
    elif isinstance(ranker, Ranker) and scorer.network is not None:
        ranker.blend = fitted_blend(scorer, ranker, Validation.of(data.indexed, "catalogue", config, horizon))


def add_randomized_rows(scorer: TwoStages, log: PreparedLog, split: int, horizon: Horizon) -> None:
    """Let a ranker of likes weigh its terms by the split's randomized rows, which it has not learned."""
    if isinstance(scorer.ranker, LikeRanker) and log.randomized and any(log.randomized[split]):
        shards = map(IndexedLog(log, scorer.catalogue).sequences, range(log.shards))
        horizon = replace(horizon, randomized=(split,))
        batches = (
            each
            for users in shards
            for each in eval_batches(users, split, "rated", scorer.catalogue, horizon)
        )
        learn_from_randomized(scorer.ranker, ShownRows.among(scorer, batches))


def keep_level(scorer: TwoStages, calibrated: TwoStages, log: PreparedLog, through: int) -> None:
    """Move a newer ranker of likes, so that its mean chance on random pairs is the `calibrated` one's.

    It has counted the randomized rows, which lowers its items' rates, and the weights allow for that already.
    """
    from scipy.optimize import brentq

    assert isinstance(scorer.ranker, LikeRanker)
    ids, chances = calibrated.catalogue.ids, []
    for each in (calibrated, scorer):
        users = IndexedLog(log, each.catalogue).sequences(0, _USERS_FOR_THE_LEVEL)
        drawn = (uniform(users.keys[:, None], np.arange(_ITEMS_FOR_THE_LEVEL)) * len(ids)).astype(np.int64)
        items = each.catalogue.indices(ids.take(drawn.ravel())).reshape(drawn.shape)
        chances.append(each.scores(users.only(users.split <= through)).of_items(items).double())
    old, new = (each[chances[1] >= 0] for each in chances)
    if len(new):
        wanted, logits = old.mean().clamp(1e-6, 1 - 1e-6), new.logit(1e-7)
        scorer.ranker.blend[0] += brentq(
            lambda shift: float((logits + shift).sigmoid().mean() - wanted), -40, 40
        )


def fitted_blend(scorer: TwoStages, ranker: Ranker, validation: Validation) -> Tensor:
    """The blend of the `scorer`'s network with its `ranker`, on the candidates that are served."""
    parts = []
    for batch in validation.batches:
        scores, seen = scorer.scores(batch.history), seen_pairs(batch, validation.config)
        items = scores.candidates(0, exactly(scores.size, seen))
        users, features, network = scores.inputs(items)
        terms = ranker.terms(ranker.counts(users, features), network, features)
        parts.append(BlendLists.of(batch, items, terms, ranker.context(users)))
    return BlendLists.join(parts).fitted() if parts else ranker.blend


def fitted_trees(made: Made, through: int, seed: int) -> Trees:
    """Trees on a sample of the rows of the ranker's lists, drawn as its loss weighs them."""
    counts = made.lists(through)
    rows: list[Tensor] = []
    liked: list[np.ndarray] = []
    for shard in np.flatnonzero(counts).tolist():
        lists = made.read_lists(shard)
        lists = lists.take(lists.usable(through))
        (gains, others), share = lists.likes_and_others(through), len(lists) / sum(counts)
        kinds: Sequence = ((gains, _LIKED_ROWS), (others, _OTHER_ROWS))
        chances = sum(
            each * min(1 / each.max(initial=1e-6), share * most / (each.sum() + 1)) for each, most in kinds
        )
        which, columns = np.nonzero(
            uniform(seed, shard, np.arange(gains.size)).reshape(gains.shape) < chances
        )
        rows.append(
            joined(torch.from_numpy(lists.users[which]), torch.from_numpy(lists.items[which, columns, None]))
        )
        liked.append(gains[which, columns] > 0)
    return Trees.of(booster_of(torch.cat(rows).numpy(), np.concatenate(liked), seed))
