"""Fitting the mixture's weights on validation rows.

They maximise the likelihood of each user's held-out likes under a softmax over the catalogue, with each user
counting alike. A group of users for whom a member of the mixture ranks better than that gets the member.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.ranking import score_pairs, seen_pairs, top_items
from lightning_ccf.recommender.evaluation.scorers import Scorer
from lightning_ccf.recommender.signals.choosing import Validation
from lightning_ccf.recommender.signals.config import NETWORK
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.weighted import (
    GROUP_STARTS,
    WeightedScorer,
    Weights,
    for_all,
    groups_of,
)

# The softmax's sum is exact over each member's top items, and estimated from a sample of the others.
_TOP_OF_A_MEMBER = 50
_SAMPLED = 100
# In users: how firmly the weights are held to the network alone, and each group's to those of all users.
_SHARED_RIDGE = 1.0
_GROUP_RIDGE = 10.0
# New items are seldom liked at once, but one that is never shown stays new.
_LEAST_WEIGHT_OF_NEW = -2.0
_NEWTON_TRIES = 20
_LEAST_GAIN = 0.05


def fit_mixture(
    signals: Signals, network: Scorer, baselines: Mapping[str, Weights], validation: Validation
) -> Weights:
    members = [for_all({NETWORK: 1.0}), *baselines.values()]
    scorers = [WeightedScorer(signals, weights, network) for weights in members]
    rows = [_Rows.of(batch, signals, network, scorers, validation) for batch in validation.batches]
    if not sum(len(each.groups) for each in rows):
        return members[0]
    fitted = _most_likely(rows)
    fitted["new"] = np.clip(fitted["new"], _LEAST_WEIGHT_OF_NEW, 0).tolist()
    groups = np.concatenate(
        [groups_of(batch.history, len(signals.catalogue)) for batch in validation.batches]
    )
    own = validation.by_user(WeightedScorer(signals, fitted, network))
    leads = [validation.by_user(scorer) - own for scorer in scorers]
    for group in np.unique(groups):
        inside = groups == group
        surely = [lead[inside].mean() - lead[inside].std() / np.sqrt(inside.sum()) for lead in leads]
        if max(surely) > 0 and inside.sum() > 1:
            for name, weights in fitted.items():
                weights[group] = members[int(np.argmax(surely))].get(name, [0.0] * len(weights))[group]
    return fitted


@dataclass(frozen=True)
class _Rows:
    """For U users: the F terms of C candidates [U, C, F], and their mean over the held-out likes [U, F].

    `log_counts` [U, C] is the log of how many items each candidate stands for.
    """

    names: list[str]
    candidates: Tensor
    log_counts: Tensor
    liked: Tensor
    groups: Tensor

    @classmethod
    def of(
        cls,
        batch: EvalBatch,
        signals: Signals,
        network: Scorer,
        members: list[WeightedScorer],
        validation: Validation,
    ) -> "_Rows":
        history, size = batch.history, len(signals.catalogue)
        seen, scores = seen_pairs(batch, validation.config), network.scores(history)
        terms = signals.item_terms | signals.user_terms(history)

        def terms_of(pairs: Pairs) -> NDArray[np.float32]:
            columns = [term.at(pairs.rows, pairs.items) for term in terms.values()]
            return np.stack([score_pairs(scores, size, pairs), *columns], axis=1)

        items, log_counts = _candidates(batch, signals, members, seen)
        users = np.arange(len(history))
        candidates = terms_of(Pairs(np.repeat(users, items.shape[1]), items.ravel())).reshape(
            *items.shape, -1
        )
        held_out = Pairs.of(batch.held_out.only(batch.held_out.liked & (batch.held_out.items < size)))
        reachable = ~np.isin(held_out.codes(), seen.codes())
        held_out = Pairs(held_out.rows[reachable], held_out.items[reachable])
        sums, counts = (
            np.zeros(candidates.shape[::2], np.float32),
            np.bincount(held_out.rows, minlength=len(users)),
        )
        np.add.at(sums, held_out.rows, terms_of(held_out))
        kept = counts > 0
        arrays = (
            candidates,
            log_counts,
            (sums / counts.clip(1)[:, None]).astype(np.float32),
            groups_of(history, size),
        )
        return cls([NETWORK, *terms], *(torch.from_numpy(each[kept]) for each in arrays))


def _candidates(
    batch: EvalBatch, signals: Signals, members: list[WeightedScorer], seen: Pairs
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    history, size = batch.history, len(signals.catalogue)
    tops = np.sort(
        np.hstack([top_items(each.scores(history), size, _TOP_OF_A_MEMBER, seen)[0] for each in members])
    )
    is_first = (tops >= 0) & (np.diff(tops, prepend=-1) > 0)
    chances = np.sqrt(signals.catalogue.events + 1.0)
    chances /= chances.sum()
    draws = (np.arange(_SAMPLED) + uniform(history.keys[:, None], np.arange(_SAMPLED))) / _SAMPLED
    sampled = np.searchsorted(np.cumsum(chances), draws).clip(max=size - 1)
    rows = np.arange(len(history))[:, None]
    counted = np.concatenate([Pairs(rows, tops.clip(0)).codes()[is_first], seen.codes()])
    is_other = ~np.isin(Pairs(rows, sampled).codes(), counted)
    log_counts = [
        np.where(is_first, 0, -np.inf),
        np.where(is_other, -np.log(_SAMPLED * chances[sampled]), -np.inf),
    ]
    return np.hstack([tops.clip(0), sampled]), np.hstack(log_counts).astype(np.float32)


def _most_likely(rows: list[_Rows]) -> dict[str, list[float]]:
    """Newton's method, with the step halved until the loss falls. The loss is convex."""
    names, count = rows[0].names, len(GROUP_STARTS)
    start = torch.zeros(count, len(names), dtype=torch.float64)
    start[:, 0] = 1
    mean = torch.full((count, count), 1 / count, dtype=torch.float64)
    ridge = torch.kron(
        _SHARED_RIDGE * mean / count + _GROUP_RIDGE * (torch.eye(count) - mean), torch.eye(len(names))
    )

    def loss_at(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient and its Hessian."""
        away = (weights - start).flatten()
        loss, gradient = away @ ridge @ away / 2, (ridge @ away).view_as(weights).clone()
        curvature = weights.new_zeros(count, len(names), len(names))
        for each in rows:
            own = weights.float()[each.groups]
            logits = (each.candidates @ own.unsqueeze(-1)).squeeze(-1) + each.log_counts
            loss += (logits.logsumexp(1) - (each.liked * own).sum(1)).double().sum()
            chances = logits.softmax(1).unsqueeze(-1)
            expected = (chances * each.candidates).sum(1)
            spread = (each.candidates - expected.unsqueeze(1)) * chances.sqrt()
            gradient.index_add_(0, each.groups, (expected - each.liked).double())
            curvature.index_add_(0, each.groups, (spread.transpose(1, 2) @ spread).double())
        return loss, gradient, ridge + torch.block_diag(*curvature)

    weights = start
    loss, gradient, curvature = loss_at(weights)
    step = torch.linalg.solve(curvature, gradient.flatten()).view_as(weights)
    for _ in range(_NEWTON_TRIES):
        tried = loss_at(weights - step)
        if not tried[0] < loss:
            step = step / 2
            continue
        gain, weights, (loss, gradient, curvature) = loss - tried[0], weights - step, tried
        if gain < _LEAST_GAIN:
            break
        step = torch.linalg.solve(curvature, gradient.flatten()).view_as(weights)
    return dict(zip(names, weights.T.tolist(), strict=True))
