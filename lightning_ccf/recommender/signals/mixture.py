"""Fitting the mixture's weights on validation rows.

Each group of users starts from the member that ranks it best: the network, or a baseline. The weights then
move to make the held-out likes most likely among each user's top few items. A likelihood over the whole
catalogue would be ruled by items that no list shows, and can lose to its own members.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.lists import score_pairs, seen_pairs, top_items
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.signals.choosing import Validation
from lightning_ccf.recommender.signals.config import NETWORK, POPULARITY
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.weighted import (
    GROUP_STARTS,
    WeightedScorer,
    Weights,
    for_all,
    groups_of,
)

_TOP = 2 * LIST_LENGTH
# New weights bring other items to the top, so the fit is made again on those.
_ROUNDS = 3
_NEWTON_STEPS = 8
# In users: how firmly the weights are held to where they started, and the groups' moves to each other.
_RIDGE = 10.0
# New items are seldom liked at once, but one that is never shown stays new.
_WEIGHTS_OF_NEW = (-2.0, 0.0)


def fit_mixture(
    signals: Signals, network: Scorer, baselines: Mapping[str, Weights], validation: Validation
) -> Weights:
    for_newcomers = _for_newcomers(signals, baselines)
    members = [*for_newcomers, for_all({NETWORK: 1.0}), *baselines.values()]
    if not validation.batches:
        return for_all({NETWORK: 1.0})
    names = [NETWORK, *signals.item_terms, *signals.user_terms(validation.batches[0].history.take([0]))]
    groups = np.concatenate(
        [groups_of(batch.history, len(signals.catalogue)) for batch in validation.batches]
    )

    def scorer_of(weights: Tensor) -> WeightedScorer:
        return WeightedScorer(signals, dict(zip(names, weights.T.tolist(), strict=True)), network)

    def by_group(weights: Tensor) -> NDArray[np.float64]:
        return np.bincount(groups, validation.by_user(scorer_of(weights)), len(GROUP_STARTS)).astype(float)

    options = torch.tensor(
        [[each.get(name, [0.0] * len(GROUP_STARTS)) for name in names] for each in members]
    ).mT.float()
    totals = np.stack([by_group(each) for each in options])
    # A group with too few users to tell gets the member that is best for all.
    merits = totals + totals.sum(axis=1, keepdims=True) / len(groups) * _RIDGE
    merits[len(for_newcomers) :, 0] = -np.inf
    best = merits.argmax(axis=0)
    weights = start = options[best, torch.arange(len(GROUP_STARTS))]
    for _ in range(_ROUNDS):
        lists = [_TopLists.of(batch, scorer_of(weights), names, validation) for batch in validation.batches]
        weights = _most_likely(_TopLists.join(lists), start, weights)
        weights[:, names.index("new")].clamp_(*_WEIGHTS_OF_NEW)
    gains = validation.by_user(scorer_of(weights)) - validation.by_user(scorer_of(start))
    sums, squares = (np.bincount(groups, each, len(GROUP_STARTS)) for each in (gains, gains**2))
    # A move is kept as far as it is likely to be a gain. With all or nothing, one row could tip every list.
    kept = torch.special.ndtr(torch.from_numpy(sums / np.sqrt(squares).clip(1e-9))).float()
    # What was learned from histories says little of users without one, unless such users bear it out.
    kept[0] = (2 * kept[0] - 1).clamp(min=0)
    return scorer_of(start.lerp(weights, kept[:, None])).weights


def _for_newcomers(signals: Signals, baselines: Mapping[str, Weights]) -> list[Weights]:
    """The rankers that need no history: what is trending or popular, with and without the user's features."""
    plain = [*([baselines["trending"]] if "trending" in baselines else []), for_all({POPULARITY: 1.0})]
    if "segments" not in signals.of_users:
        return plain
    # Columns tell partly the same thing.
    segments = for_all({"segments": len(signals.of_users["segments"].settings["columns"]) ** -0.5})
    return [*({**each, **segments} for each in plain), *plain]


@dataclass(frozen=True)
class _TopLists:
    """For U users who liked one of their top C items: those items' F `terms` [U, C, F].

    `is_listed` and `is_liked` are [U, C]. `worth` [U] is what a like in first place adds to the NDCG.
    """

    terms: Tensor
    is_listed: Tensor
    is_liked: Tensor
    worth: Tensor
    groups: Tensor

    @classmethod
    def of(
        cls, batch: EvalBatch, scorer: WeightedScorer, names: list[str], validation: Validation
    ) -> "_TopLists":
        history, signals, size = batch.history, scorer.signals, len(scorer.catalogue)
        items = top_items(scorer.scores(history), size, _TOP, seen_pairs(batch, validation.config))[0]
        likes = batch.held_out.only(batch.held_out.liked)
        listed = Pairs(np.arange(len(history))[:, None], items.clip(0))
        is_liked = np.isin(listed.codes(), Pairs.of(likes).codes()) & (items >= 0)
        kept = is_liked.any(axis=1)
        history, items = history.take(kept), items[kept]
        pairs = Pairs(np.repeat(np.arange(len(items)), items.shape[1]), items.clip(0).ravel())
        terms = np.zeros((len(pairs.items), len(names)), np.float32)
        if len(history):
            assert scorer.network is not None
            others = signals.item_terms | signals.user_terms(history)
            terms[:, 0] = score_pairs(scorer.network.scores(history), size, pairs)
            terms[:, 1:] = np.stack([others[name].at(pairs.rows, pairs.items) for name in names[1:]], axis=1)
        ideal = np.cumsum(1 / np.log2(np.arange(LIST_LENGTH) + 2))[
            np.diff(likes.offsets)[kept].clip(max=LIST_LENGTH) - 1
        ]
        arrays = (
            terms.reshape(*items.shape, len(names)),
            items >= 0,
            is_liked[kept],
            1 / ideal,
            groups_of(history, size),
        )
        return cls(*map(torch.from_numpy, arrays))

    @classmethod
    def join(cls, parts: list["_TopLists"]) -> "_TopLists":
        return cls(*(torch.cat([getattr(part, each.name) for part in parts]) for each in fields(cls)))


def _most_likely(lists: _TopLists, start: Tensor, first_guess: Tensor) -> Tensor:
    """The weights [groups, F] with the least cross-entropy and ridge penalty, by Newton's method."""
    terms, groups, start = lists.terms.double(), lists.groups, start.double()
    shares = lists.is_liked * lists.worth[:, None]
    shares = shares / shares.sum(1).mean()
    totals, liked = shares.sum(1), (shares.unsqueeze(-1) * terms).sum(1)
    count, width = start.shape
    mean = start.new_full((count, count), 1 / count)
    ridge = _RIDGE * torch.kron(mean / count + torch.eye(count) - mean, torch.eye(width))

    def logits_of(weights: Tensor) -> Tensor:
        return (terms @ weights[groups].unsqueeze(-1)).squeeze(-1).masked_fill(~lists.is_listed, -torch.inf)

    def loss_of(weights: Tensor) -> float:
        away = (weights - start).flatten()
        return float(
            away @ ridge @ away / 2
            + totals @ logits_of(weights).logsumexp(1)
            - (liked * weights[groups]).sum()
        )

    weights = first_guess.double()
    for _ in range(_NEWTON_STEPS):
        chances = logits_of(weights).softmax(1).unsqueeze(-1)
        expected = (chances * terms).sum(1)
        spread = (terms - expected.unsqueeze(1)) * (chances * totals[:, None, None]).sqrt()
        gradient = (
            (ridge @ (weights - start).flatten())
            .view_as(weights)
            .index_add(0, groups, totals[:, None] * expected - liked)
        )
        curvature = start.new_zeros(count, width, width).index_add_(0, groups, spread.mT @ spread)
        step = torch.linalg.solve(ridge + torch.block_diag(*curvature), gradient.flatten()).view_as(weights)
        # A whole step can overshoot where a softmax is sharp.
        weights = min((weights - size * step for size in (1, 0.5, 0.1, 0)), key=loss_of)
    return weights.float()
