"""The ranker's arithmetic against plain formulas."""

import numpy as np
import pytest
import torch

from lightning_ccf.recommender.ranking.boosting import Trees, booster_of
from lightning_ccf.recommender.ranking.lists import _top
from lightning_ccf.recommender.ranking.ranker import list_loss
from lightning_ccf.recommender.ranking.training.blending import BlendLists
from lightning_ccf.recommender.ranking.training.lists import PADDING, _thinned


def test_the_loss_sets_each_liked_item_against_the_weighted_others():
    random = np.random.default_rng(0)
    scores, weights = 4 * random.normal(size=(20, 9)), random.uniform(1, 5, (20, 9))
    gains = random.random((20, 9)) * (random.random((20, 9)) < 0.3)
    gains[0], gains[1], gains[:, -2:] = 0, 0.1, 0
    expected = sum(
        gains[row, liked]
        * np.log1p((weights[row] * np.exp(scores[row] - scores[row, liked]))[:7] @ (gains[row, :7] == 0))
        for row, liked in zip(*np.nonzero(gains), strict=True)
    )
    log_weights = np.where(np.arange(9) < 7, np.log(weights), PADDING)
    found = list_loss(*(torch.from_numpy(each).float() for each in (scores, gains, log_weights)))
    assert found.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("real", "liked_share"), [(150, 0.03), (150, 0.4), (100, 0.95), (50, 0.2)])
def test_each_candidate_of_a_thinned_list_has_a_mean_weight_of_one(real, liked_share):
    random, shape = np.random.default_rng(0), (4000, 150)
    is_real = np.broadcast_to(np.arange(150) < real, shape)
    is_liked = is_real & (random.random(150) < liked_share)
    kept, log_weights = _thinned(is_real, is_liked, random.random(shape))
    weights = np.zeros(shape)
    np.put_along_axis(weights, kept, np.exp(np.take_along_axis(log_weights, kept, 1)), 1)
    assert kept.shape[1] < 100
    assert weights.mean(axis=0) == pytest.approx(is_real[0].astype(float), abs=0.12)
    assert (weights * is_liked).sum(axis=1) == pytest.approx(is_liked.sum(axis=1))
    assert weights.sum(axis=1) == pytest.approx(real)


@pytest.mark.parametrize(("width", "k"), [(1024, 64), (1031, 64), (2407, 150), (2399, 150), (40, 64)])
def test_the_quick_top_equals_topk(width, k):
    values = torch.randn(6, width, generator=torch.Generator().manual_seed(0))
    values[0, -7:] += 10
    values[1, 20:], values[2], values[3], values[4, ::2] = (
        -torch.inf,
        -torch.inf,
        values[3].round(),
        -torch.inf,
    )
    top, columns = _top(values, k)
    assert torch.equal(top, values.topk(min(k, width)).values)
    assert torch.equal(values.gather(1, columns), top)
    assert all(len(set(row)) == len(row) for row in columns.tolist())


def test_stored_trees_score_as_scikit_learn_does():
    random = np.random.default_rng(0)
    users, items = (random.normal(size=shape).astype(np.float32) for shape in [(150, 2), (150, 12, 3)])
    items[..., 2] = items[..., 2].round()
    rows = np.hstack([items.reshape(-1, 3), users.repeat(12, axis=0)])
    booster = booster_of(rows, rows[:, 0] * rows[:, 3] + rows[:, 2] > random.normal(1, 1, len(rows)), 0)
    expected = booster.decision_function(rows)
    found = Trees.of(booster)(torch.from_numpy(users), torch.from_numpy(items)).flatten().numpy()
    assert expected.std() > 0.5
    assert np.ptp(found - expected) < 1e-4


def test_the_blend_recovers_planted_weights():
    random, count = np.random.default_rng(0), 3000
    terms = random.normal(size=(count, 12, 3))
    context = np.stack([np.ones(count), random.normal(size=count)], axis=1)
    planted = np.array([[-0.4, 0.0], [1.0, 0.5], [0.0, -0.3]])
    scores = terms[..., 0] + np.einsum("lnt,tc,lc->ln", terms, planted, context)
    # With one liked item in a list the loss is a softmax's, from which this draws.
    gains = np.eye(12)[(scores + random.gumbel(size=scores.shape)).argmax(axis=1)]
    arrays = (torch.from_numpy(each).float() for each in (terms, context, gains, np.zeros_like(gains)))
    assert BlendLists(*arrays, torch.arange(count)).fitted().numpy() == pytest.approx(planted, abs=0.07)
