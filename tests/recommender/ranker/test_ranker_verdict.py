"""Whether the network earns its cost, what an update refits, and what the verdict says of both."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import lightning_ccf
from lightning_ccf.recommender.report.verdict import verdict
from lightning_ccf.tasks import load_config
from tests.recommender.ranker.logs import ORDERED_ITEMS, QUICK, metrics_of
from tests.shops import visits

TASTELESS = visits(5000, users=500, items=600, seed=1)
LAST_DAYS = TASTELESS["time"] >= "2025-04-14"
MOST_EPOCHS = 12


@pytest.fixture(scope="module")
def tasteless_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("tasteless")
    settings = QUICK | {"constraint.name": "auto", "train.max_epochs": MOST_EPOCHS}
    lightning_ccf.train("recommender", settings, data=TASTELESS[~LAST_DAYS], out=run)
    return run


@pytest.fixture(scope="module")
def updated_run(tasteless_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("updated")
    lightning_ccf.update(tasteless_run, data=TASTELESS[LAST_DAYS], out=run)
    return run


def test_a_network_that_finds_an_order_is_served_and_caught_up(ordered_run):
    metrics = metrics_of(ordered_run)
    added = metrics["details"]["test"]["leads"]["counts"]
    assert added["low"] > 0
    assert added["mean"] == pytest.approx(metrics["test"]["ndcg@10"] - metrics["counts"]["ndcg@10"], abs=1e-5)
    assert {"ranker", "with-validation", "with-test"} <= set(metrics["stages"])
    assert f"The network adds {added['mean']:.4f}" in " ".join(metrics["verdict"])


@pytest.mark.parametrize("length", [2, 10])
def test_a_served_network_continues_the_order_of_short_and_long_histories(length, ordered_run):
    """Nearly all validation requests have long histories, so the blend has seen no short one."""
    recommender, found = lightning_ccf.load(ordered_run), []
    for last in range(length, ORDERED_ITEMS - 1, 10):
        history = [f"p{n}" for n in range(last - length + 1, last + 1)]
        found.append(f"p{last + 1}" in recommender.recommend(history=history, k=3)["item"].tolist())
    assert np.mean(found) > 0.7


def test_a_network_that_adds_nothing_is_stopped_early_and_left_out(tasteless_run):
    metrics = metrics_of(tasteless_run)
    assert [name for name in metrics["stages"] if not name.startswith("ranker")] == ["base"]
    assert metrics["stages"]["base"]["epochs"] <= MOST_EPOCHS / 2
    assert not metrics["details"]["test"]["learned"]["serves_network"]
    text = " ".join(metrics["verdict"])
    assert "so it is not served" in text
    assert f"reaches ndcg@10 {metrics['test']['ndcg@10']:.3f}" in text


def test_the_interval_of_a_lead_counts_each_users_requests_together(ordered_run):
    own, other = (pd.read_parquet(ordered_run / f"{where}per_user/test") for where in ("", "baselines/ease/"))
    leads = own["ndcg@10"] - other["ndcg@10"]
    residuals = (leads - leads.mean()).groupby(own["user"]).sum()
    assert len(leads) > 1.3 * len(residuals)
    reach = stats.t.ppf(0.975, len(residuals) - 1) * residuals.sem() * len(residuals) / len(leads)
    expected = {"mean": leads.mean(), "low": leads.mean() - reach, "high": leads.mean() + reach}
    found = metrics_of(ordered_run)["details"]["test"]["leads"]["ease"]
    assert found == pytest.approx(expected | {"requests": len(leads)}, abs=1e-6)


def test_an_update_trains_a_new_ranker_and_gives_no_advice_at_first(tasteless_run, updated_run):
    old, new = (lightning_ccf.load(run).saved for run in (tasteless_run, updated_run))
    assert new.learned["is_trained"]
    assert new.learned["window"] == old.learned["window"]
    assert not torch.allclose(*(each.ranker_weights("ranker")["line"] for each in (old, new)))
    metrics = metrics_of(updated_run)
    assert list(metrics["stages"]) == ["ranker"]
    assert metrics["details"]["test"]["recent_leads"] == [metrics["details"]["test"]["leads"]]
    assert "there is 1 so far" in " ".join(metrics["verdict"])


def test_an_update_that_serves_a_baseline_is_judged_against_the_ranker(tasteless_run, updated_run, tmp_path):
    lightning_ccf.update(tasteless_run, {"ranker.name": "ease"}, data=TASTELESS[LAST_DAYS], out=tmp_path)
    own, of_ranker = metrics_of(tmp_path), metrics_of(updated_run)
    assert own["baselines"]["learned"]["ndcg@10"] == pytest.approx(of_ranker["test"]["ndcg@10"])
    lead = own["details"]["test"]["recent_leads"][0]["learned"]["mean"]
    assert lead == pytest.approx(-of_ranker["details"]["test"]["leads"]["ease"]["mean"])


def test_a_comparison_of_networks_that_are_not_served_opens_with_that(tmp_path):
    arms = {"compare.arms": "base,discrete", "compare.trials": 1, "compare.seeds": 2, "train.max_epochs": 1}
    table = lightning_ccf.compare("recommender", QUICK | arms, data=TASTELESS[~LAST_DAYS], out=tmp_path)
    assert table.attrs["summary"][0].startswith("No arm serves its network. A network that adds")
    assert table.query("arm == 'discrete' and metric == 'ndcg@10'")["difference"].item() == 0


def verdict_after(run, leads, requests):
    """Of updates with these leads over `trending`, the last of which that baseline won by far."""
    metrics = copy.deepcopy(metrics_of(run))
    metrics["baselines"] = {"trending": {"ndcg@10": 0.9}, "ease": {"ndcg@10": 0.0}}
    metrics["details"]["test"]["recent_leads"] = [
        {"trending": {"mean": lead, "requests": count}, "ease": {"mean": 0.3, "requests": count}}
        for lead, count in zip(leads, requests, strict=True)
    ]
    return " ".join(verdict(load_config("recommender", {"data.path": "log.csv"}), metrics))


@pytest.mark.parametrize(
    ("leads", "finding", "advises"),
    [
        ([-0.05, -0.06, -0.05], "there are 3 so far", False),
        ([-0.05, -0.06, -0.05, -0.04], "loses to the best baseline, trending", True),
        ([0.02, 0.01, 0.03, -0.2], "cannot be told apart from the best baseline, trending", False),
        ([0.05, 0.06, 0.05, 0.04, 0.05], "beats the best baseline, trending", False),
    ],
)
def test_advice_takes_several_updates_that_agree(leads, finding, advises, updated_run):
    text = verdict_after(updated_run, leads, [100] * len(leads))
    assert finding in text
    assert ("set ranker.name=trending" in text) == advises
    if len(leads) > 3:
        low, high = stats.ttest_1samp(leads, 0).confidence_interval()
        assert f"is {np.mean(leads):.3f} (95% interval {low:.3f} to {high:.3f})" in text


def test_updates_are_pooled_by_their_requests(updated_run):
    assert "ndcg@10 is 0.070 " in verdict_after(updated_run, [0.1, 0, 0, 0], [700, 100, 100, 100])
