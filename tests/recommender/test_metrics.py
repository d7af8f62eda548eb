import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score, roc_auc_score
from torchmetrics import MeanSquaredError, MetricCollection

from lightning_ccf.recommender import metrics

USERS, ITEMS, K = 40, 25, 5


@pytest.fixture
def ranked():
    random = np.random.default_rng(0)
    # Negative scores, on which torchmetrics' own retrieval metrics give 0.
    scores, truth = -random.random((USERS, ITEMS)), random.random((USERS, ITEMS)) < 0.12
    order = np.argsort(-scores, axis=1)
    return scores, truth, order, np.take_along_axis(truth, order, axis=1)


def expected_means(scores, truth, relevant):
    asked = truth.any(axis=1)
    lists = [row[:K].tolist() for row in relevant[asked]]
    return {
        "NDCG": ndcg_score(truth[asked], scores[asked], k=K),
        "HitRate": np.mean([any(row) for row in lists]),
        "Recall": np.mean(
            [sum(row) / total for row, total in zip(lists, truth[asked].sum(axis=1), strict=True)]
        ),
        "MRR": np.mean([1 / (row.index(True) + 1) if any(row) else 0 for row in lists]),
    }


def test_ranking_metrics_in_a_collection_with_others(ranked):
    scores, truth, order, relevant = ranked
    own = [metrics.NDCG(K), metrics.HitRate(K), metrics.Recall(K), metrics.MRR(K), metrics.Coverage(ITEMS, K)]
    collection = MetricCollection([*own, MeanSquaredError()])
    # A first batch of misses makes all the states equal, which a collection takes as a reason to tie them.
    for rows in np.array_split(np.argsort(relevant[:, :K].any(axis=1), kind="stable"), 8):
        collection.update(
            relevant=torch.tensor(relevant[rows, :K]),
            positives=torch.tensor(truth[rows].sum(axis=1)),
            items=torch.tensor(order[rows]),
            preds=torch.zeros(1),
            target=torch.zeros(1),
        )
    computed = {name: value.item() for name, value in collection.compute().items()}
    assert {name: computed[name] for name in ("NDCG", "HitRate", "Recall", "MRR")} == pytest.approx(
        expected_means(scores, truth, relevant)
    )


def test_exposure_metrics(ranked):
    lists = ranked[2][:6, :K].copy()
    lists[0, -2:] = -1
    shown = lists[lists >= 0]
    counts = np.bincount(shown, minlength=ITEMS)
    gini = np.abs(counts[:, None] - counts).sum() / (2 * ITEMS * counts.sum())
    for metric, expected in (
        (metrics.Coverage(ITEMS, K), len(set(shown)) / ITEMS),
        (metrics.ExposureGini(ITEMS, K), gini),
        (metrics.LongTailShare(ITEMS, 5, K), np.mean(shown >= 5)),
    ):
        assert metric(torch.tensor(lists)).item() == pytest.approx(expected)


def test_auc_merges_and_gives_ties_half():
    random = np.random.default_rng(0)
    liked = random.random(4000) < 0.3
    scores = np.where(random.random(4000) < 0.2, 1.0, 3 * random.normal(size=4000) + liked)
    halves = [metrics.AUC(), metrics.AUC()]
    for metric, rows in zip(halves, (slice(100), slice(100, None)), strict=True):
        metric.update(torch.tensor(scores[rows]), torch.tensor(liked[rows]))
    halves[0].merge_state(halves[1])
    assert halves[0].compute().item() == pytest.approx(roc_auc_score(liked, scores), abs=1e-5)
