import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

import lightning_ccf
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.evaluation import diagnostics
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.evaluation.tally import Tally
from lightning_ccf.recommender.ranking.lists import RankingResult
from tests.recommenders import TINY, sequences, train_tiny


def test_the_metrics_follow_from_the_recommendations_for_each_users_earlier_events(recommender_run):
    """The test split again, a user at a time through the public interface."""
    recommender, metrics = (
        lightning_ccf.load(recommender_run),
        json.loads((recommender_run / "metrics.json").read_text()),
    )
    users = recommender.log.sequences(0)
    recalls, found = [], []
    for row in range(len(users)):
        user = users.take([row])
        ids, earlier = np.array(recommender.log.ids(user.items).to_pylist()), user.split < 2
        targets = dict(zip(ids[~earlier & user.liked], user.items[~earlier & user.liked], strict=True))
        if targets:
            listed = set(recommender.recommend(history=ids[earlier], liked=user.liked[earlier])["item"])
            recalls.append(len(listed & set(targets)) / len(targets))
            found += [name in listed for name in targets]
    details = metrics["details"]["test"]
    assert details["users"] == len(recalls)
    assert metrics["test"]["recall@10"] == pytest.approx(np.mean(recalls))
    bands = details["by_popularity"].values()
    assert sum(band["targets"] for band in bands) == len(found)
    assert sum(band["targets"] * band["recall@10"] for band in bands) == pytest.approx(sum(found))


def test_per_user_results_add_up_to_the_metrics_and_the_groups(recommender_run):
    metrics = json.loads((recommender_run / "metrics.json").read_text())
    users = pd.read_parquet(recommender_run / "per_user/test")
    for name in ("ndcg@10", "stability@10"):
        assert users[name].mean() == pytest.approx(metrics["test"][name])
    ((column, groups),) = metrics["details"]["test"]["by_group"].items()
    by_group = users.groupby(f"group:{column}")["ndcg@10"].mean().to_dict()
    assert by_group == pytest.approx({label: group["ndcg@10"] for label, group in groups.items()})


def test_a_randomized_test_gives_auc_over_all_rows_and_ndcg_within_rated_items(simulated, tmp_path):
    table = lightning_ccf.train("recommender", TINY | simulated, out=tmp_path)
    rows = pd.read_parquet(tmp_path / "per_rating/test")
    assert table.attrs["test_rows"] == len(rows) == lightning_ccf.inspect(simulated["data.test_path"])["rows"]
    assert table.loc["auc", "test"] == pytest.approx(
        roc_auc_score(rows["liked"], rows["score"].clip(-1e9)), abs=1e-3
    )
    liked_any = rows.groupby("user")["liked"].any()
    assert table.attrs["details"]["test"]["users_without_likes"] == (~liked_any).sum()
    first = rows.sort_values(["score", "liked"], ascending=[False, True]).groupby("user")["liked"].first()
    assert table.loc["hit@1", "test"] == pytest.approx(first[liked_any].mean())
    assert 0 < table.loc["regret@10", "test"] < 1


def test_regret_and_stability_equal_their_definitions(recommender_run, simulated):
    recommender, truth = lightning_ccf.load(recommender_run), Truth.open(simulated["data.truth_path"])
    scorer, users = recommender.scorer, sequences([3, 4, 5], [9, 1], [])
    chances = truth.like_probabilities(users.users, scorer.catalogue.ids)
    tables = [
        chances,
        *(
            s.against(slice(None)).numpy()
            for s in (scorer.scores(users), scorer.scores(scorer.with_one_edit(users)))
        ),
    ]
    seen = Pairs.of(users)
    for table in tables:
        table[seen.rows, seen.items] = -np.inf
    best, plain, edited = (np.argsort(-table, axis=1)[:, :10] for table in tables)
    lost = np.take_along_axis(chances, best, 1).mean(1) - np.take_along_axis(chances, plain, 1).mean(1)
    np.testing.assert_allclose(diagnostics.regret(scorer, users, seen, truth)[:2], lost[:2], atol=1e-6)
    kept = [len(set(plain[row]) & set(edited[row])) / 10 for row in range(2)]
    np.testing.assert_allclose(diagnostics.stability(scorer, users, seen), [*kept, np.nan])
    assert not np.allclose(tables[1][0], tables[2][0])


def test_the_do_expectation_mixes_probabilities(recommender_run):
    scorer = lightning_ccf.load(recommender_run).scorer
    scores = scorer.scores(sequences([3, 4], [3], [4])).against(slice(None)).numpy()
    # The probabilities are shared among the items that could be recommended.
    unseen = ~np.isin(np.arange(scores.shape[1]), [3, 4])
    observed, *edits = np.exp(scores - logsumexp(scores[:, unseen], axis=1, keepdims=True))
    scorer.do = DoExpectation(0.4, 3, "delete_one", softmax=True)
    mixed = scorer.scores(sequences([3, 4]))
    chances = mixed.against(slice(None)).exp().numpy()[0]
    # Each of the three edits deletes one of the two events.
    options = [0.4 * observed + 0.2 * (count * edits[0] + (3 - count) * edits[1]) for count in range(4)]
    assert any(np.allclose(chances, option, atol=1e-6) for option in options)
    assert mixed.paired(torch.tensor([0]), torch.tensor([7])).exp().item() == pytest.approx(
        chances[7], rel=1e-4
    )


@pytest.mark.parametrize("rule", ["keep_one", "replace_nearest"])
def test_the_do_expectation_is_an_option_of_evaluate_and_recommend(recommender_run, rule):
    settings = {"evaluation.do_alpha": 0.2, "constraint.rule": rule}
    plain, mixed = (lightning_ccf.recommend(recommender_run, each, users="u1") for each in ({}, settings))
    assert mixed["score"].max() < 0
    assert not np.allclose(plain["score"], mixed["score"])
    scores = [lightning_ccf.evaluate(recommender_run, each)["test"] for each in ({}, settings)]
    for name in ("ndcg@10", "stability@10"):
        assert scores[0][name] != scores[1][name]


def test_baselines_have_the_models_metric_names(recommender_run):
    table = lightning_ccf.evaluate(recommender_run, ["evaluation.candidates=sampled"])
    assert list(table.columns) == ["validation", "test", "popularity"]
    assert table.drop("stability@10").notna().all(axis=None)


def test_popularity_scores_as_the_network_does_without_a_history(recommender_run):
    popular, cold = (
        lightning_ccf.recommend(recommender_run, {"ranker.name": name}, history=[], k=20)["score"]
        for name in ("popularity", "network")
    )
    np.testing.assert_allclose(popular, cold, atol=1e-6)


def test_a_known_simpsons_reversal_is_counted_once(tmp_path):
    """The kidney-stone counts: A leads in both groups and trails pooled. C trails everywhere."""
    counts = {
        "small": {"A": (81, 87), "B": (234, 270), "C": (1, 20)},
        "large": {"A": (192, 263), "B": (55, 80), "C": (1, 20)},
    }
    rows = [
        (f"{group}{index}", item, 5 if index < likes else 1)
        for group, items in counts.items()
        for item, (likes, events) in items.items()
        for index in range(events)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "rating"])
    groups = pd.DataFrame({"user": log["user"].unique()}).assign(stone=lambda frame: frame["user"].str[:5])
    groups.to_csv(tmp_path / "groups.csv", index=False)
    settings = TINY | {"data.positive_from": 4, "data.user_groups": tmp_path / "groups.csv"}
    table = lightning_ccf.train("recommender", settings, data=log, out=tmp_path / "run")
    found = table.attrs["details"]["test"]["simpson"]["stone"]
    assert found["pairs"] == 1
    assert found["ordered_as_groups"] in (0, 1)


def test_exposure_is_that_of_the_lists_of_all_shards():
    lists, size = np.random.default_rng(0).integers(-1, 30, size=(2, 50, 12)), 40
    table = pa.table({"id": list(map(str, range(size))), "events": [1] * size})
    tallies = [Tally(EvaluationConfig(), "catalogue", Catalogue(table)) for _ in lists]
    for tally, items in zip(tallies, lists, strict=True):
        tally.add_lists(RankingResult(items, items == 0, np.ones(50, int), None, None, None))
    tallies[0].merge(tallies[1])
    shown = np.array([(lists[..., :10] == item).sum() for item in range(size)])
    gini = np.abs(shown - shown[:, None]).sum() / (2 * size * shown.sum())
    metrics = tallies[0].metrics()
    found = [metrics[f"{name}@10"] for name in ("coverage", "gini", "long_tail")]
    assert found == pytest.approx([30 / size, gini, shown[8:].sum() / shown.sum()])


def test_a_sample_of_users_bounds_the_scoring(prepared_log, tmp_path):
    table = train_tiny(prepared_log, tmp_path, {"evaluation.max_users": 40, "evaluation.sample_users": 10})
    users = pd.read_parquet(tmp_path / "per_user/test")
    assert 0 < users["stability@10"].count() <= 10 < table.attrs["details"]["test"]["users"] <= 40
    assert "% of the users (evaluation.max_users)" in table.attrs["verdict"][1]


def test_the_sample_of_users_does_not_thin_a_test_that_few_users_have(tmp_path):
    users, items = np.repeat(np.arange(300), 8), np.random.default_rng(0).integers(40, size=2400)
    pd.DataFrame({"user": users, "item": items}).to_csv(tmp_path / "log.csv", index=False)
    pd.DataFrame({"user": range(30), "item": 7}).to_csv(tmp_path / "test.csv", index=False)
    settings = {"data.test_path": tmp_path / "test.csv", "evaluation.max_users": 50}
    table = train_tiny(tmp_path / "log.csv", tmp_path / "run", settings)
    details = table.attrs["details"]
    assert (details["test"]["users"], details["test"]["share_of_users"]) == (30, 1)
    assert 35 <= details["validation"]["users"] <= 65
    assert "random" not in table.attrs["verdict"][1]
