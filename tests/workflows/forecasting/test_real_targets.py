"""What a lender tries first: losses, prices, yes or no, and tables with dates, weights and gaps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import lightning_ccf
from benchmarks.forecast_quality import interval_scores, read_table
from benchmarks.forecaster_peers import split_rows
from benchmarks.simulated_tables import loan_losses
from lightning_ccf import InputError, audit, forecast
from lightning_ccf.forecaster.audit import verdict
from lightning_ccf.forecaster.audit.randomizing_section import randomizing_in_words
from tests.forecasters import fitted, task_on

QUANTILES = ["median", "lower", "upper", "q0.05", "q0.5", "q0.95"]


def test_losses_that_are_mostly_zero_get_an_atom(tmp_path):
    table, fresh = loan_losses(3000), loan_losses(4000, seed=1)
    fitted(table, tmp_path)
    result = forecast(tmp_path, input=fresh)
    assert result["probability"].mean() == pytest.approx((fresh["y"] > 0).mean(), abs=0.02)
    assert roc_auc_score(fresh["y"] > 0, result["probability"]) > 0.7
    assert 0 == result[QUANTILES].min(axis=None) < result[QUANTILES].max(axis=None) < 2 * table["y"].max()
    assert ((result["median"] == 0) == (result["probability"] <= 0.5)).all()


def test_prices_stay_positive_and_far_ones_are_told_and_move_no_median(tmp_path, capsys):
    random = np.random.default_rng(0)
    homes = pd.DataFrame({"id": range(1500), "area": random.uniform(30, 200, 1500)})
    prices = 3000 * homes["area"] * random.lognormal(0, 0.4, 1500)
    fitted(homes.assign(y=prices.mask(homes["id"] % 100 == 7, 1e12)), tmp_path)
    assert "1.00% of the targets lie above" in capsys.readouterr().err
    result = forecast(tmp_path, input=homes)
    assert 0 < result[QUANTILES].min(axis=None) < result[QUANTILES].max(axis=None) < 2 * prices.max()
    assert np.log(result["median"] / (3000 * homes["area"])).abs().mean() < 0.08
    assert interval_scores(result, prices)["coverage"] == pytest.approx(0.9, abs=0.04)
    narrow = forecast(tmp_path, input=homes, coverage=0.5)
    assert interval_scores(narrow, prices)["coverage"] == pytest.approx(0.5, abs=0.06)


def applications(rows, seed=0):
    """Defaults depend on smoking and on December. Good loans were sampled at a half, and so weigh 2."""
    random = np.random.default_rng(seed)
    day = pd.Timestamp("2018-01-01") + pd.to_timedelta(random.integers(0, 1800, rows), "D")
    smoker = random.choice(["yes", "no"], rows)
    bad = random.random(rows) < 0.1 + 0.3 * (smoker == "yes") + 0.5 * (day.month == 12)
    table = {"day": day.strftime("%d/%m/%Y"), "smoker": smoker, "status": np.where(bad, "Default", "Paid")}
    return (
        pd.DataFrame(table).assign(weight=2 - bad)[bad | (random.random(rows) < 0.5)].reset_index(drop=True)
    )


SETTINGS = {"data.target": "status", "data.positive": "default", "data.time": "day", "data.weight": "weight"}


@pytest.fixture(scope="module")
def defaults_run(tmp_path_factory):
    table, folder = applications(8000), tmp_path_factory.mktemp("defaults")
    table.loc[::50, "status"] = None
    table.loc[1::3, "smoker"] = table["smoker"].str.upper() + " "
    return folder, fitted(table, folder, SETTINGS | {"train.max_epochs": 6}), table


def test_yes_or_no_in_words_gives_a_weighted_probability_that_follows_the_calendar(defaults_run):
    folder, result, _ = defaults_run
    rows = pd.DataFrame({"day": ["15/06/2021", "15/06/2021", "2021-12-15"], "smoker": ["no", "yes", "no"]})
    np.testing.assert_allclose(forecast(folder, input=rows)["probability"], [0.1, 0.4, 0.6], atol=0.08)
    assert result.forecaster.features == ["day", "smoker"]
    metrics = result.test.metrics
    assert metrics["observed_rate"] == pytest.approx(0.29, abs=0.03)
    assert metrics["expected_rate"] == pytest.approx(metrics["observed_rate"], abs=0.03)
    assert result.test.details["importance"][0]["feature"] == "smoker"


def test_the_audits_auc_and_brier_score_are_scikit_learns(defaults_run, tmp_path):
    rows = applications(1500, seed=1)
    metrics = audit(defaults_run[0], input=rows, out=tmp_path).attrs["metrics"]
    scored = (rows["status"] == "Default", forecast(defaults_run[0], input=rows)["probability"])
    assert metrics["auc"] == pytest.approx(roc_auc_score(*scored, sample_weight=rows["weight"]), abs=2e-3)
    assert metrics["brier"] == pytest.approx(brier_score_loss(*scored, sample_weight=rows["weight"]))


def test_rows_are_split_by_time_and_those_without_a_target_are_counted(defaults_run):
    folder, result, table = defaults_run
    train, validation, test = (rows["day"] for rows in split_rows(folder / "prepared").values())
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert len(train) + len(validation) + len(test) == table["status"].count()
    assert len(test) / len(table) == pytest.approx(0.2, abs=0.01)
    assert f"Rows that have no target, and are set aside: {len(table[::50])}" in result.test.details["notes"]


def test_categories_match_in_any_case_and_unseen_ones_are_flagged(defaults_run, capsys):
    rows = pd.DataFrame({"day": "2021-06-15", "smoker": ["yes", " Yes ", "YES", "sometimes"]})
    result = forecast(defaults_run[0], input=rows)
    assert len(result.drop(columns="row")[:3].round(12).drop_duplicates()) == 1
    assert (
        result["unseen"].tolist() == defaults_run[1].forecaster.forecast(rows).unseen.tolist() == [0, 0, 0, 1]
    )
    assert "in 1 rows, column 'smoker'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({}, {"data.positive": "late"}, "holds 'Default' and 'Paid'"),
        ({"weight": -1}, {}, "not a weight"),
        ({"weight": 0}, {}, "Every weight"),
        ({}, {"data.time": "smoker"}, "dates or numbers"),
        ({"day": "01/02/2020"}, {}, "data.day_first"),
        (
            {"status": np.arange(200.0)},
            {"data.positive": None, "data.bounds": [0, 100]},
            "outside data.bounds",
        ),
    ],
)
def test_a_table_that_does_not_fit_its_keys_is_refused(tmp_path, change, settings, words):
    with pytest.raises(InputError, match=words):
        task_on(applications(400)[:200].assign(**change), tmp_path, SETTINGS | settings)


def test_noise_does_not_hide_a_biased_group_and_the_report_says_what_to_do(forecaster_run, tmp_path):
    findings = audit(forecaster_run, ["forecaster.a=0.02"], out=tmp_path).attrs
    women = next(group for group in findings["groups"] if group["name"] == "sex: f")
    assert women["alarm"]
    assert women["error"] < 0.05 < 0.12 < women["plain_error"]
    assert not any(verdict.gate(findings, 0.1, gate)["passed"] for gate in ("groups", "worst-group"))
    assert "set forecaster.repair_groups=sex" in findings["summary"][-1]
    repaired = audit(forecaster_run, ["forecaster.repair_groups=sex"], out=tmp_path).set_index("name")
    assert repaired.loc["sex: f", "plain_error"] < 0.06


def test_the_price_list_and_the_certificates_advice_come_true(forecaster_run, tmp_path):
    findings = audit(forecaster_run, out=tmp_path).attrs
    advice, prices = findings["certificate"]["advice"], pd.DataFrame(findings["trade_off"]).set_index("a")
    assert f"forecaster.a={advice['a']:g} and at least {advice['rows_needed']}" in randomizing_in_words(
        findings
    )
    followed = audit(forecaster_run, {"forecaster.a": advice["a"]}, out=tmp_path).attrs["certificate"]
    assert followed["groups"][2]["error_bound"] == pytest.approx(advice["certified"], abs=0.12)
    rows = split_rows(forecaster_run / "prepared")["validation"]
    rows = pd.concat([rows] * 20, ignore_index=True).rename_axis("id").reset_index()
    drawn, border = lightning_ccf.load(forecaster_run).forecast(rows), findings["decision"]["bad_above"]
    changed = (drawn.cdf(border) >= 0.75) != (drawn.plain().cdf(border) >= 0.75)
    assert prices["decisions_changed"][0.5] == pytest.approx(changed.mean(), abs=0.015)


@pytest.mark.exhaustive
def test_insurance_charges_have_sharp_modes(tmp_path, data_dir):
    lightning_ccf.train("forecaster", ["forecaster.refit=false"], data=read_table("insurance"), out=tmp_path)
    test = split_rows(tmp_path / "prepared")["test"]
    assert interval_scores(forecast(tmp_path, input=test), test["y"])["median error"] < 186


@pytest.mark.exhaustive
def test_adult_women_get_the_rate_that_is_observed(tmp_path, data_dir):
    table = read_table("adult")
    lightning_ccf.train("forecaster", {"train.max_epochs": 3}, data=table[:20_000], out=tmp_path)
    women = table[20_000:].query("sex == 'Female'")
    rate = women["y"].str.startswith(">").mean()
    assert forecast(tmp_path, input=women)["probability"].mean() == pytest.approx(rate, abs=0.01)
