"""Another model's means alone, and its intervals alone, are audited and repaired as they come."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from benchmarks.false_alarms import policies
from lightning_ccf import InputError, audit, forecast, repair
from lightning_ccf.forecaster.audit import verdict


def tariff(rows, seed=0, costs=False):
    """A model's `rate` for a year. It misses that young diesel drivers claim twice as often."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": random.uniform(18, 90, rows), "fuel": random.choice(["diesel", "petrol"], rows)}
    )
    table = table.assign(years=random.uniform(0.1, 1, rows), rate=random.lognormal(-1, 0.4, rows))
    truth = table["rate"] * table["years"] * (1 + (table["age"] < 40) * (table["fuel"] == "diesel"))
    y = random.poisson(truth)
    if costs:
        return table.assign(rate=100 * table["rate"], y=(y > 0) * random.gamma(y + 1e-300, 100)), 100 * truth
    return table.assign(y=y), truth


def test_a_rate_and_a_rows_own_mean_give_one_audit(findings_of):
    table = tariff(6000)[0].rename(columns={"rate": "prediction"})
    whole = table.assign(prediction=table["prediction"] * table["years"])
    of_rate, of_whole = (findings_of(rows, "data.exposure=years") for rows in (table, whole))
    assert of_rate["metrics"] == pytest.approx(of_whole["metrics"])
    assert of_rate["groups"][0]["amount_ratio"] == pytest.approx(table["y"].sum() / whole["prediction"].sum())
    assert "each unit of 'years'" in " ".join(of_rate["notes"]) and "whole row" in " ".join(of_whole["notes"])
    assert "fuel" in (worst := verdict.alarms(of_rate)[0]["name"]) and "age <=" in worst
    assert not verdict.gate(of_rate, 0.15, "groups")["passed"]


@pytest.mark.parametrize("costs", [False, True])
def test_a_repair_of_means_finds_the_group_and_adds_up(lccf, tmp_path, costs):
    found = repair(
        {"data.exposure": "years"}, predictions=tariff(20_000, costs=costs)[0], out=tmp_path / "run"
    )
    assert found.attrs["metrics"]["deviance"] < found.attrs["before_repair"]["metrics"]["deviance"]
    later, truth = tariff(3000, seed=1, costs=costs)
    result = forecast(tmp_path / "run", input=later.drop(columns="y"))
    assert list(result) == ["row", "mean", "unseen"]
    missed = (later["age"] < 40) & (later["fuel"] == "diesel")
    for rows in (missed, ~missed):
        assert result["mean"][rows].sum() == pytest.approx(truth[rows].sum(), rel=0.1)
    assert forecast(tmp_path / "run", input=later.assign(years=0))["mean"].max() == 0
    printed = lccf("audit", tmp_path / "run")
    assert printed.status == 0 and "deviance" in printed.out and "calibration error" not in printed.out
    with pytest.raises(InputError, match="means alone"):
        lightning_ccf.load(tmp_path / "run").forecast(later).quantile(0.9)
    for asked, words in (({"randomized": True}, "means alone"), ({"reasons": 2}, "only it can give")):
        with pytest.raises(InputError, match=words):
            forecast(tmp_path / "run", input=later, **asked)


def test_signed_means_are_repaired_by_an_addition(tmp_path):
    table = tariff(4000)[0][["age", "fuel"]].assign(prediction=lambda t: 50 - t["age"])
    table["y"] = (
        table["prediction"] - 3 * (table["fuel"] == "diesel") + np.random.default_rng(1).normal(size=4000)
    )
    assert audit(predictions=table, out=tmp_path).set_index("name").loc["fuel: diesel", "alarm"]
    repair(predictions=table, out=tmp_path / "run")
    errors = forecast(tmp_path / "run", input=table)["mean"] - table["y"]
    assert errors.groupby(table["fuel"]).mean().abs().max() < 0.1


def test_an_interval_is_tested_by_its_coverage_and_repaired(tmp_path):
    table = policies("lopsided intervals of prices", 8000, seed=0, times=2)
    inside = table["y"].between(table["lower"], table["upper"])
    found = audit(predictions=table, out=tmp_path).set_index("name")
    assert found.loc["zone: 3", "coverage"] == pytest.approx(inside[table["zone"] == 3].mean())
    assert found.loc["zone: 3", "alarm"] and not found.loc["zone: 1", "alarm"]
    repair(predictions=table, out=tmp_path / "run")
    later = policies("lopsided intervals of prices", 8000, seed=1, times=2)
    result = forecast(tmp_path / "run", input=later)
    assert list(result) == ["row", "lower", "upper", "unseen"]
    coverage = later["y"].between(result["lower"], result["upper"]).groupby(later["zone"]).mean()
    np.testing.assert_allclose(coverage, 0.9, atol=0.035)


def test_totals_that_grow_slowly_with_exposure_are_not_taken_for_rates(findings_of):
    table = tariff(4000)[0].assign(prediction=lambda t: t.pop("rate") * t["years"] ** 0.4)
    table["y"] = np.random.default_rng(1).poisson(table["prediction"])
    assert findings_of(table, "data.exposure=years")["groups"][0]["amount_ratio"] == pytest.approx(
        1, abs=0.08
    )


def test_one_negative_mean_gives_no_claim_to_rows_without_exposure(tmp_path):
    table = tariff(2000)[0]
    table.loc[0, "rate"] = -0.01
    repair({"data.exposure": "years"}, predictions=table, out=tmp_path / "run")
    assert not forecast(tmp_path / "run", input=table.assign(years=0))["mean"].any()


def test_a_right_interval_of_another_coverage_is_left_as_it_is(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.random(3000),
            "yhat_lower": -1.2816,
            "yhat_upper": 1.2816,
            "y": random.normal(size=3000),
        }
    )
    found = repair(predictions=table, coverage=0.8, out=tmp_path / "run")
    assert not found["alarm"].any() and found.attrs["metrics"]["interval_width"] == pytest.approx(2 * 1.2816)
    np.testing.assert_allclose(
        forecast(tmp_path / "run", input=table[:3])[["lower", "upper"]], [[-1.2816, 1.2816]] * 3
    )
