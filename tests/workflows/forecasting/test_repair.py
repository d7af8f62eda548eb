import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import lightning_ccf
from benchmarks.false_alarms import policies
from benchmarks.simulated_tables import perfect_forecasts
from lightning_ccf import InputError, audit, forecast, repair
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.audit.running import score
from lightning_ccf.forecaster.repair.residuals import Residuals
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.running.forecaster_inputs import config_for, model_of
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.demo_scorecard import repair_a_scorecard
from tests.forecasters import TINY, mixed_table


def test_the_pull_is_the_gradient_of_the_nll():
    low, high = torch.tensor([[0.7, -1e6, 0.2, 1.0], [0.7, 0.4, 0.9, 1e6]], dtype=torch.float64)
    residuals, correction = Residuals(low, high, torch.ones(4)), np.array([0.3, -0.2])

    def nll(shift, log_scale):
        normal = stats.norm(shift, np.exp(log_scale))
        return -np.log([normal.pdf(0.7), *(normal.cdf(high) - normal.cdf(low))[1:]])

    slopes = [(nll(*(correction - step)) - nll(*(correction + step))) / 2e-6 for step in 1e-6 * np.eye(2)]
    score = residuals.pull(torch.tensor(correction).expand(4, 2)).score
    np.testing.assert_allclose(score / torch.tensor([np.exp(-0.2), 1]), np.transpose(slopes), atol=1e-6)


def test_another_models_bad_group_is_repaired_for_later_rows(lccf, tmp_path):
    perfect_forecasts(5000, planted_shift=1.5).to_csv(tmp_path / "old.csv", index=False)
    result = lccf(
        "repair", "--predictions", tmp_path / "old.csv", "--groups", "region", "--out", tmp_path / "run"
    )
    assert (result.status, "Alarms went from" in result.out) == (0, True)
    fresh = perfect_forecasts(4000, seed=1, planted_shift=1.5)
    repaired = forecast(tmp_path / "run", input=fresh.drop(columns="y"))
    planted = (fresh["age"] > 60) & (fresh["region"] == "north")
    shift = (repaired["median"] - fresh["mean"]) / fresh["deviation"]
    assert shift[planted].mean() == pytest.approx(1.5, abs=0.25)
    assert shift[~planted].abs().mean() < 0.15
    assert ((repaired["upper"] - repaired["lower"]) / fresh["deviation"]).mean() == pytest.approx(
        3.29, rel=0.08
    )
    np.testing.assert_allclose(repaired["q0.95"], repaired["upper"])
    np.testing.assert_allclose(
        lightning_ccf.load(tmp_path / "run").forecast(fresh[:9]).median, repaired["median"][:9]
    )
    findings = audit(tmp_path / "run", input=fresh, out=tmp_path).attrs
    assert findings["groups"][-1]["error"] < findings["before_repair"]["groups"][-1]["error"] / 3
    assert findings["metrics"]["pinball"] < findings["before_repair"]["metrics"]["pinball"]
    with pytest.raises(InputError, match="no network"):
        lightning_ccf.export(tmp_path / "run", out=tmp_path / "exported")


def test_right_forecasts_are_left_alone(tmp_path):
    table = perfect_forecasts(2500)
    findings = repair(predictions=table, out=tmp_path).attrs
    assert findings["summary"][-1].startswith(
        f"Repair looked at {2500 - findings['rows']:,} rows that the run set aside for it, and found nothing"
    )
    np.testing.assert_allclose(forecast(tmp_path, input=table)["median"], table["mean"])


def test_the_demos_scorecard_is_found_out_and_repaired(tmp_path):
    _, before, after = repair_a_scorecard(Location.of(tmp_path)).splitlines()
    assert "work is self-employed" in before
    assert "age <= 3" in before
    assert "no group is off" in after


def chances(rows, doubled):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"town": random.choice(["Ely", "Hull", "Rye"], rows), "country": "UK", "year": 2020})
    table["probability"] = random.uniform(0.01, 0.05, rows)
    rate = table["probability"] * np.where(table["town"] == doubled, 2, 1)
    return table.assign(y=np.where(random.random(rows) < rate, "yes", "no"))


@pytest.mark.parametrize("doubled", ["Hull", None])
def test_doubling_a_rare_rate_fails_the_gate_and_names_the_group(lccf, tmp_path, doubled):
    chances(6000, doubled).to_csv(tmp_path / "p.csv", index=False)
    options = ["--groups", "town,country,year", "--fail-above", "0.1", "--out", tmp_path, "--json"]
    result = lccf("audit", "--predictions", tmp_path / "p.csv", *options)
    findings = json.loads(result.out)
    assert (result.status, "town: Hull" in findings["gate"]["failing"]) == (
        (3, True) if doubled else (0, False)
    )
    assert not any(word in group["name"] for group in findings["groups"] for word in ("country", "year"))


def churn(leaves, stays, least=0.05):
    """`score` is the true chance of leaving."""
    random = np.random.default_rng(1)
    table = pd.DataFrame(
        {"months": random.uniform(0, 60, 2000), "score": random.uniform(least, least + 0.4, 2000)}
    )
    return table.assign(y=np.where(random.random(2000) < table["score"], leaves, stays))


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (churn("Left", "Stayed"), []),
        (churn("quit", "kept"), []),
        (churn("gone", "here", least=0.3), []),
        (churn("gone", "here", least=0.55), []),
        (churn(1, 2), []),
        (churn(0, 1), ["data.positive=0"]),
    ],
)
def test_a_chance_is_matched_to_the_outcome_that_it_follows(tmp_path, table, settings):
    repair(settings, predictions=table, out=tmp_path)
    np.testing.assert_allclose(forecast(tmp_path, input=table)["probability"], table["score"], atol=0.02)


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (churn(0, 1), []),
        (churn("no", "yes"), []),
        (churn("Left", "Stayed"), ["data.positive=Stayed"]),
        (churn("left", "stayed", least=0.3).assign(score=0.5), []),
    ],
)
def test_a_chance_that_could_be_turned_round_is_refused(tmp_path, table, settings):
    with pytest.raises(InputError, match=r"'score'.*data\.positive"):
        repair(settings, predictions=table, out=tmp_path)


@pytest.mark.parametrize("kind", ["prices", "losses", "counts"])
def test_right_quantiles_are_left_alone_whatever_lies_between_them(tmp_path, kind):
    table, columns = policies(f"three quantiles of {kind}", 2500, seed=4), ["q0.05", "q0.5", "q0.95"]
    repair(predictions=table, out=tmp_path)
    repaired = forecast(tmp_path, input=table)
    np.testing.assert_allclose(repaired[columns], table[columns], atol=1e-3)
    assert "probability" not in repaired


def test_wrong_quantiles_of_a_skewed_target_are_repaired(tmp_path):
    old, later = (policies("three quantiles of prices", 4000, seed, times=3) for seed in (0, 1))
    repair(predictions=old, out=tmp_path)
    before, after = (
        (later["y"] > table["q0.95"])[later["zone"] == 3].mean()
        for table in (later, forecast(tmp_path, input=later))
    )
    assert (before > 0.25, after < 0.1) == (True, True)


def test_recalibration_is_not_scored_on_the_rows_that_fitted_it(tmp_path):
    settings = {"forecaster.recalibration": "global", "forecaster.repair": False, "forecaster.a": 1}
    settings |= {"forecaster.refit": False, "data.validation_share": 0.3}
    table = mixed_table(600)
    metrics = lightning_ccf.train("forecaster", TINY | settings, data=table, out=tmp_path).attrs
    run = RunFolder.open(tmp_path)
    rows = PreparedTable(run.prepared).rows("validation")
    flattered = score(model_of(run, config_for(run, ())), rows, LocalEngine()).metrics()
    assert metrics["validation"]["nll"] > flattered["nll"]


def test_a_few_crossing_quantiles_are_sorted_and_counted(tmp_path):
    table = perfect_forecasts(300)
    names = {
        f"q{level}": stats.norm.ppf(level, table["mean"], table["deviation"]) for level in (0.1, 0.5, 0.9)
    }
    table = table[["age", "y"]].assign(**names)
    crossed = table.copy()
    crossed.loc[:4, ["q0.1", "q0.5"]] = table.loc[:4, ["q0.5", "q0.1"]].to_numpy()
    clean, found = (audit(predictions=rows, out=tmp_path).attrs for rows in (table, crossed))
    assert found["metrics"]["nll"] == pytest.approx(clean["metrics"]["nll"])
    assert "Rows whose quantiles cross, and were sorted: 5" in found["notes"]
