from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation import early_exit
from lightning_ccf.recommender.evaluation.batch import eval_batches
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.lists import rank, rank_by, top_items
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer, NetworkScores
from tests.recommenders import sequences

ITEMS = 14


def catalogue_of(size):
    return Catalogue(pa.table({"id": list(map(str, range(size))), "events": [1] * size, "likes": [1] * size}))


@dataclass
class Matrix:
    values: torch.Tensor
    block_items: int
    catalogue = catalogue_of(ITEMS)

    def scores(self, history):
        return self

    def against(self, items):
        return self.values[:, items].clone()


some_items = st.lists(st.integers(0, ITEMS + 1), min_size=1, max_size=6)


@given(
    st.lists(st.tuples(some_items, some_items), min_size=1, max_size=4),
    st.integers(1, 20),
    st.integers(0, 99),
)
def test_ranking_in_blocks_equals_sorting_each_user_with_ties_against_the_target(users, block, seed):
    values = np.random.default_rng(seed).integers(-2, 2, (len(users), ITEMS)).astype(np.float32)
    splits = [[0] * len(seen) + [2] * len(targets) for seen, targets in users]
    log = sequences(*(seen + targets for seen, targets in users), splits=splits)
    (batch,) = eval_batches(log, 2, "catalogue", Matrix.catalogue)
    result = rank(Matrix(torch.tensor(values), block), batch, EvaluationConfig())
    assert batch.events == sum(len(targets) for _, targets in users)
    for row, (seen, targets) in enumerate(users):
        order = sorted((-values[row, item], item in targets) for item in range(ITEMS) if item not in seen)[
            :10
        ]
        assert result.relevant[row].tolist() == [hit for _, hit in order] + [False] * (10 - len(order))
        assert result.positives[row] == len(set(targets))
        assert not set(result.items[row]) & set(seen)


def test_sampled_candidates_are_100_distinct_items_that_the_user_never_met():
    log = sequences(range(90), range(100, 290), splits=[[0] * 88 + [1, 2], [0] * 188 + [1, 2]])
    (batch,) = eval_batches(log, 1, "sampled", catalogue_of(290))
    first, second = (set(batch.sampled.items[batch.sampled.rows == row]) for row in (0, 1))
    assert len(first) == 100
    assert min(first) >= 90
    assert second == set(range(100))


@pytest.mark.parametrize("share", [slice(None), slice(1, None, 2)], ids=["all items", "one rank's"])
def test_leaving_off_at_a_sure_miss_changes_no_hit(share, monkeypatch):
    """Scores are whole numbers, so that many tie, and every tenth user has no history."""
    monkeypatch.setattr(early_exit, "FIRST_ITEMS", 30)
    size, random = 300, np.random.default_rng(0)
    model = RecommenderModel(BackboneConfig(dim=3), size).requires_grad_(False)
    model.table[:] = torch.from_numpy(random.integers(-3, 4, (size, 4)))
    scorer, states = (
        ModelScorer(model, catalogue_of(size)),
        torch.from_numpy(random.integers(-3, 4, (400, 3))),
    )
    scorer.scores = lambda _: NetworkScores(scorer, states.float(), np.arange(400) % 10 == 0)
    log = sequences(*random.integers(size + 2, size=(400, 9)), splits=[[0] * 6 + [1] * 3] * 400)
    (batch,) = eval_batches(log, 1, "catalogue", scorer.catalogue)
    allowed = None if share == slice(None) else np.arange(size)[share]
    exact, quick = (
        rank_by(scorer.scores(batch.history), size, batch, EvaluationConfig(), partial(each, allowed=allowed))
        for each in (top_items, early_exit.top_items_or_misses)
    )
    assert exact.relevant.sum() > 10
    assert np.array_equal(quick.relevant, exact.relevant)
    assert (quick.items != exact.items).any(1).sum() > 50
