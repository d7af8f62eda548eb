"""Turns a run's ranker stages into what a saved model holds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.ranking.boosting import Trees, booster_of, joined
from lightning_ccf.recommender.ranking.lists import exactly, seen_pairs
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.ranking.training.blending import BlendLists
from lightning_ccf.recommender.ranking.training.lists import Lists
from lightning_ccf.recommender.ranking.training.made import Made
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.signals.choosing import Validation

_LIKED_ROWS, _OTHER_ROWS = 20_000, 70_000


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
        lists = Lists.read(made.lists_file(shard))
        lists = lists.take(lists.usable(through))
        gains, share = lists.gains(through), len(lists) / sum(counts)
        others = np.exp(lists.log_weights.astype(np.float32)) * (gains == 0)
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
