"""The shortcuts to the top items give what scoring every item gives."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from lightning_ccf.recommender.backbones.config import BackboneKeys
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer, NetworkScores
from lightning_ccf.recommender.serving.one_user import OneUser
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.terms import PairTerm
from lightning_ccf.recommender.signals.weighted import WeightedScores

ITEMS, DIM, K = 9000, 12, 20


def network_of(random):
    """One large entry in each vector makes the others' bytes very rough, so the margins matter."""
    rows = random.normal(size=(ITEMS, DIM + 1)).astype(np.float32)
    rows[:, 0] *= 100
    counts = np.sort(random.integers(1, 10**6, ITEMS))[::-1]
    catalogue = Catalogue(pa.table({"id": np.arange(ITEMS).astype(str), "events": counts, "likes": counts}))
    model = RecommenderModel(BackboneKeys(dim=DIM).filled(), 0)
    return ModelScorer(model, catalogue, rows=lambda: torch.from_numpy(rows))


def scores_of(kind, network, random):
    if kind in ("network", "cold"):
        state = torch.from_numpy(random.normal(size=(1, DIM)) * (np.arange(DIM) > 0)).float()
        return NetworkScores(network, state, np.array([kind == "cold"]))
    new = np.arange(8000, ITEMS, 1 if kind == "counts" else 2)
    alike = LookAlikes(new, random.integers(3000, size=(len(new), 1)), None, np.ones(len(new), np.float32))
    own = PairTerm(Pairs(np.zeros(3, np.int64), np.array([7, 5000, 8500])), np.float32([1, 9, 9]))
    priors, head = (torch.from_numpy(random.normal(size=(1, n))).float() for n in (ITEMS, 2000))
    return WeightedScores(priors, torch.zeros(1, dtype=torch.int64), head, own, None, torch.zeros(1), alike)


@pytest.mark.parametrize("kind", ["network", "cold", "counts", "scattered counts"])
@pytest.mark.parametrize("share", [None, 0.5, 0.003, 0.001, 0])
def test_the_top_items_are_exact(kind, share):
    random = np.random.default_rng(0)
    shortcut = OneUser(network := network_of(random))
    for trial in range(6):
        scores = scores_of(kind, network, random)
        allowed = None if share is None else random.random(ITEMS) < share
        lifts = np.float32(3) * (random.random(ITEMS) < 0.01) if trial % 2 else None
        values = scores.against(slice(None))[0].numpy() + (0 if lifts is None else lifts)
        hidden = np.append(np.argsort(-values)[1:9:2], ITEMS + 5)
        values[hidden[:-1]] = -np.inf
        values = values if allowed is None else np.where(allowed, values, -np.inf)
        wanted = np.argsort(-values, kind="stable")[:K]
        items, found = shortcut.top_items(scores, K, Pairs(0 * hidden, hidden), allowed, lifts)
        assert items[0].tolist() == np.where(values[wanted] > -np.inf, wanted, -1).tolist()
        assert found[0] == pytest.approx(values[wanted], abs=1e-4)


def test_a_block_of_users_is_ranked_among_few_items_and_loses_none():
    random, users = np.random.default_rng(0), 5
    new = np.arange(8000, ITEMS)
    alike = LookAlikes(new, random.permutation(3000)[: len(new), None], None, np.ones(len(new), np.float32))
    own = PairTerm(Pairs(np.array([1, 4]), np.array([7000, 5000])), np.float32([9, 9]))
    priors, head = (
        torch.from_numpy(random.normal(size=shape)).float() for shape in ((2, ITEMS), (users, 2500))
    )
    scores = WeightedScores(priors, torch.arange(users) % 2, head, own, None, torch.zeros(users), alike)
    values = scores.against(slice(None))
    hidden = Pairs(np.zeros(K, np.int64), values[0].topk(K).indices.numpy())
    values[0, hidden.items] = -np.inf
    wanted = values.topk(K).indices.numpy()
    assert len(scores.shortlist(2 * K)) < ITEMS / 5 and (wanted >= 8000).any()
    assert top_items(scores, ITEMS, K, hidden)[0].tolist() == wanted.tolist()
