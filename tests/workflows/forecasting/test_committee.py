"""The challengers, the decisions by group, and the order of the page."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance

import lightning_ccf
from benchmarks.simulated_tables import perfect_forecasts
from lightning_ccf import audit, forecast
from lightning_ccf.forecaster.audit import verdict
from tests.forecasters import TINY, fitted, mixed_table


def test_a_run_scores_both_challengers_and_its_page_opens_with_them(forecaster_run):
    metrics = json.loads((forecaster_run / "metrics.json").read_text())
    baselines, contest = metrics["baselines"], metrics["details"]["test"]["challengers"]
    assert baselines["boosting"]["pinball"] < 0.7 * baselines["constant"]["pinball"]
    assert baselines["boosting"]["coverage"] == pytest.approx(0.9, abs=0.06)
    for measure in ("pinball", "deviance"):
        lead, low, high = contest["leads"]["constant"][measure]
        assert lead == pytest.approx(baselines["constant"][measure] - baselines["unrandomized"][measure])
        assert 0 < low < lead < high
    page = (forecaster_run / "report.html").read_text()
    titles = [
        "These forecasts beat a constant",
        "Accuracy and challengers<",
        "by group<",
        ">Randomizing<",
        "certificate",
    ]
    assert sorted(places := [page.index(title) for title in titles]) == places


@pytest.mark.parametrize("is_chance", [True, False])
def test_a_model_of_shuffled_labels_says_that_it_is_no_better_than_a_constant(lccf, tmp_path, is_chance):
    table = mixed_table(1500)
    y = np.random.default_rng(2).permutation(table["y"])
    table.assign(y=y > 1 if is_chance else y).to_csv(tmp_path / "t.csv", index=False)
    settings = [f"{key}={value}" for key, value in TINY.items()]
    result = lccf(
        "train", "forecaster", f"data.path={tmp_path / 't.csv'}", *settings, "--out", tmp_path / "run"
    )
    for text in (result.err, (tmp_path / "run" / "report.html").read_text()):
        assert "do not beat a constant" in text or "are worse than a constant" in text


def test_our_side_is_scored_as_scikit_learn_would(findings_of):
    table = perfect_forecasts(1500)
    quantiles = {q: stats.norm.ppf(q, table["mean"], table["deviation"]) for q in (0.05, 0.5, 0.95)}
    pinball = np.mean([mean_pinball_loss(table["y"], own, alpha=q) for q, own in quantiles.items()])
    assert findings_of(table)["challengers"]["scores"]["ours"]["pinball"] == pytest.approx(pinball)
    counts = table[["age"]].assign(
        mean=table["age"] / 50, y=np.random.default_rng(0).poisson(table["age"] / 50)
    )
    assert findings_of(counts)["metrics"]["deviance"] == pytest.approx(
        mean_poisson_deviance(counts["y"], counts["mean"])
    )


def loans(rows=3000):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"debt": random.normal(size=rows), "sex": random.choice(["f", "m"], rows)})
    chance = stats.norm.cdf(table["debt"] - 1 + 0.6 * (table["sex"] == "f"))
    return table.assign(probability=chance, y=1 * (random.random(rows) < chance))


def test_chances_that_ignore_a_feature_lose_to_the_trees(findings_of):
    table = loans().assign(probability=lambda t: t["y"].mean() + t["debt"] / 1000)
    findings = findings_of(table)
    assert findings["challengers"]["scores"]["ours"]["nll"] == pytest.approx(
        log_loss(table["y"], table["probability"])
    )
    assert "are worse than boosted trees" in verdict.summary(findings)[1]


def test_approval_and_error_rates_are_those_of_the_stated_rule(tmp_path):
    table = loans()
    found = audit(
        None, {"data.hidden": "sex", "evaluation.tolerated_chance": 0.3}, predictions=table, out=tmp_path
    )
    rates = next(group for group in found.attrs["groups"] if group["name"] == "sex: f")["decisions"]
    women = table[table["sex"] == "f"]
    approved, bad = women["probability"] <= 0.3, women["y"] == 1
    assert rates == pytest.approx(
        {
            "approved": approved.mean(),
            "bad_among_approved": bad[approved].mean(),
            "good_refused": 1 - approved[~bad].mean(),
            "bad_approved": approved[bad].mean(),
        }
    )
    page = (tmp_path / "audit.html").read_text()
    assert "the chance that y is 1 is at most 30%" in page and f"{approved.mean():.1%}" in page


def test_a_randomized_decision_has_its_exact_chance_and_weights_undo_the_selection(tmp_path):
    table = loans(20_000).drop(columns="probability").rename_axis("id").reset_index()
    model = fitted(table[:2000], tmp_path).forecaster
    twins = pd.concat([table[:3]] * 4000, ignore_index=True).assign(id=range(12_000))
    result = forecast(tmp_path, input=twins, randomized=True)
    np.testing.assert_array_equal(result["approved"], model.forecast(twins).cdf(0) >= 0.75)
    np.testing.assert_allclose(
        result["approved"].to_numpy().reshape(-1, 3).mean(0), result["propensity"][:3], atol=0.025
    )
    result = forecast(tmp_path, input=table, randomized=True)
    seen, weights = table["y"][result["approved"]], 1 / result["propensity"][result["approved"]]
    assert seen.mean() < table["y"].mean() - 0.1
    assert np.average(seen, weights=weights) == pytest.approx(table["y"].mean(), abs=0.02)
    assert "propensity" not in forecast(tmp_path, input=twins[:3])
    assert set(lightning_ccf.load(tmp_path).forecast(table[:99]).plain().approval(0, 0.25)[1]) == {0, 1}


def test_an_empty_column_does_not_stop_the_trees(findings_of):
    table = loans(500).assign(empty=np.nan, lone=[1.0] + [np.nan] * 499)
    assert findings_of(table)["challengers"]["scores"]["boosting"]["auc"] > 0.7


def test_with_an_exposure_that_means_nothing_the_constant_is_the_base_rate(findings_of):
    table = loans().assign(years=np.random.default_rng(1).uniform(0.01, 3, 3000))
    constant = findings_of(table, "data.exposure=years")["challengers"]["scores"]["constant"]
    assert constant["nll"] == pytest.approx(stats.bernoulli(table["y"].mean()).entropy(), abs=0.002)
