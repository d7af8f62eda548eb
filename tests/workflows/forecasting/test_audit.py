import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.simulated_tables import perfect_forecasts
from lightning_ccf import audit, forecast
from lightning_ccf.forecaster.audit import verdict
from lightning_ccf.forecaster.audit.randomizing_section import certificate_in_words, randomizing_in_words
from tests.forecasters import mixed_table

PERFECT = perfect_forecasts(4000)


def as_quantiles(table, names):
    levels = dict(zip(names, (0.05, 0.5, 0.9), strict=True))
    columns = {
        name: stats.norm.ppf(level, table["mean"], table["deviation"]) for name, level in levels.items()
    }
    return table.drop(columns=["mean", "deviation"]).assign(**columns)


def test_a_planted_group_is_named_and_fails_the_gate(lccf, tmp_path):
    table = perfect_forecasts(6000, planted_shift=1.0)
    table.assign(team=np.where(table["tenure"] > 5, "<script>x</script>", "b")).to_csv(tmp_path / "p.csv")
    options = ["--groups", "region,team", "--fail-above", "0.1", "--out", tmp_path, "--json"]
    result = lccf("audit", "--predictions", tmp_path / "p.csv", *options)
    findings, page = json.loads(result.out), (tmp_path / "audit.html").read_text()
    assert result.status == 3
    assert findings == json.loads((tmp_path / "audit.json").read_text())
    adversary = findings["groups"][-1]
    age, region = sorted(adversary["name"].split(" and "))
    assert (float(age.removeprefix("age > ")), region) == (pytest.approx(60, abs=2), "region is north")
    assert findings["gate"]["group"] == adversary["name"]
    assert adversary["name"] in result.err
    named = [group["name"] for group in findings["groups"] if group["kind"] == "named" and group["alarm"]]
    assert [name for name in named if name.startswith("region")] == ["region: north"]
    assert "<script>" not in page
    for words in (
        "Reliability diagram",
        "PIT histogram",
        "Worst-group curve",
        "too low",
        "tells nothing",
        "CRPS",
    ):
        assert words in page


def test_a_perfect_forecaster_passes_the_gate_on_groups_only(findings_of):
    findings = findings_of(
        PERFECT.assign(tiny=np.arange(4000) % 1000), "data.categorical=tiny", "evaluation.groups=tiny"
    )
    assert max(group["error"] for group in findings["groups"]) > 0.3
    assert verdict.gate(findings, 0.05, "groups")["passed"]
    assert not verdict.gate(findings, 0.3, "worst-group")["passed"]
    true_nll = -stats.norm.logpdf(PERFECT["y"], PERFECT["mean"], PERFECT["deviation"]).mean()
    assert findings["metrics"]["nll"] == pytest.approx(true_nll)


def test_false_alarms_stay_within_the_stated_rate(findings_of):
    audits = (findings_of(perfect_forecasts(400, seed), "evaluation.groups=region,age") for seed in range(40))
    assert sum(any(group["alarm"] for group in each["groups"]) for each in audits) <= 2


def test_a_users_repeated_rows_raise_no_alarm_once_the_user_is_named(findings_of):
    repeated = perfect_forecasts(150).rename_axis("person").reset_index().loc[np.arange(6000) // 40]
    assert verdict.alarms(findings_of(repeated, "data.ignore=person"))
    findings = findings_of(repeated, "data.user=person")
    assert not verdict.alarms(findings)
    assert findings["certificate"]["rows"] == 150


def test_one_heavy_user_neither_raises_an_alarm_nor_silences_one(findings_of):
    row = np.arange(len(PERFECT))
    team = np.select([row < 800, row < 1200], ["guests", "missed"], "others")
    table = PERFECT.assign(person=row * (row >= 800), team=team, y=PERFECT["y"] + 5 * (team != "others"))
    findings = findings_of(table, "data.user=person", "evaluation.groups=team")
    assert [g["name"] for g in verdict.alarms(findings) if g["kind"] == "named"] == ["team: missed"]
    assert not verdict.gate(findings, 0.1, "groups")["passed"]


def test_the_certificate_says_when_it_counts_sets_of_rows(findings_of):
    table = PERFECT.assign(person=np.arange(len(PERFECT)) // 2)
    for key, counts_sets in (("data.ignore=person", False), ("data.user=person", True)):
        words = certificate_in_words(findings_of(table, key, "forecaster.a=0.05")["certificate"])
        assert ("each such set once" in words) == counts_sets


@pytest.mark.parametrize("key", ["data.id=town", "data.separator=pipe"])
def test_a_key_without_effect_is_refused(key, lccf, forecaster_run):
    result = lccf("audit", forecaster_run, key)
    assert (result.status, "no effect" in result.err) == (2, True)


def test_forecasts_that_are_too_narrow_are_found_by_their_deviation(findings_of):
    findings = findings_of(
        PERFECT.assign(deviation=PERFECT["deviation"].mask(PERFECT["deviation"] > 1.6, 0.4))
    )
    worst = verdict.alarms(findings)[0]
    assert re.fullmatch(r"deviation <= 0\.[45]\d*", worst["name"])
    assert verdict.diagnosis(worst, findings)[0] == "the spread is wrong"


@pytest.mark.parametrize("names", [("q0.05", "q0.5", "q0.9"), ("P05", "P50", "quantile_0.9")])
def test_quantiles_give_the_scores_of_the_gaussians_that_they_come_from(findings_of, names):
    found, gaussian = findings_of(as_quantiles(PERFECT, names)), findings_of(PERFECT)
    assert found["given_levels"] == [0.05, 0.5, 0.9]
    for key in ("pinball", "interval_width", "coverage", "mae"):
        assert found["metrics"][key] == pytest.approx(gaussian["metrics"][key], abs=1e-4)


def test_an_audit_of_many_files_is_the_audit_of_one(findings_of, tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(3):
        PERFECT[index::3].to_parquet(tmp_path / "in" / f"{index}.parquet")
    settings = ("forecaster.a=0.5", "evaluation.groups=age")
    whole, parts = findings_of(PERFECT, *settings), findings_of(tmp_path / "in", *settings)
    assert parts["metrics"] == pytest.approx(whole["metrics"])
    pd.testing.assert_frame_equal(*(pd.json_normalize(each["groups"]) for each in (parts, whole)), rtol=1e-9)
    assert parts["certificate"] == whole["certificate"]


def test_the_dial_is_fitted_on_rows_of_a_file_that_are_not_audited(findings_of):
    findings = findings_of(perfect_forecasts(6000, planted_shift=1.0), "forecaster.worst_group=0.03")
    assert findings["rows"] == findings["certificate"]["rows"] == pytest.approx(5100, abs=100)
    assert findings["metrics"]["worst_group@0.2"] < 0.05
    assert re.search(
        "width is .* without randomizing .* every group of 20% or more", randomizing_in_words(findings)
    )


def test_served_forecasts_can_be_certified_later_from_their_r(findings_of):
    served = forecast(predictions=PERFECT, overrides=["forecaster.a=0.05"])
    findings = findings_of(served.drop(columns=["row"]).assign(y=PERFECT["y"], age=PERFECT["age"]))
    assert findings["certificate"]["violations"] == 0
    assert not verdict.alarms(findings)


def test_a_run_is_audited_into_its_folder_with_its_hidden_columns(lccf, forecaster_run):
    result = lccf("audit", forecaster_run, "--fail-above", "0.3", "--gate", "worst-group")
    findings = json.loads((forecaster_run / "audit.json").read_text())
    assert result.status == 0
    assert re.search(r"sex: f .* True", result.out)
    assert findings["metrics"] == json.loads((forecaster_run / "metrics.json").read_text())["test"]
    assert "The gate passed" in (forecaster_run / "audit.html").read_text()


def test_a_run_is_audited_on_new_rows_at_another_setting(forecaster_run, tmp_path):
    rows = mixed_table(3000, seed=2)
    table = audit(forecaster_run, ["forecaster.a=0.05"], input=rows, groups=["sex", "age"], out=tmp_path)
    sizes = table.set_index("name")["rows"]
    assert (sizes["all rows"], sizes["sex: f"]) == (3000, (rows["sex"] == "f").sum())
    assert sizes["age: (missing)"] == rows["age"].isna().sum()
    assert table.set_index("name")["error"]["sex: f"] < 0.03


def with_cell(table, column, value):
    return table.assign(**{column: table[column].mask(table.index == 11, value)})


QUANTILES = as_quantiles(PERFECT[:50], ("q0.05", "q0.5", "q0.9"))


@pytest.mark.parametrize(
    ("table", "extra", "words"),
    [
        (with_cell(PERFECT[:50], "deviation", 0), [], ["'deviation' is 0 in row 13", "positive"]),
        (with_cell(PERFECT[:50], "mean", np.nan), [], ["'mean' is missing in row 13"]),
        (QUANTILES.assign(**{"q0.9": -99}), [], ["cross in row 2", "'q0.9'"]),
        (PERFECT[:50].assign(y=np.arange(50) % 2, p=30).drop(columns="mean"), [], ["'p' is 30", "0 and 1"]),
        (PERFECT[:50].assign(probability=0.5).drop(columns="mean"), [], ["more than two values"]),
        (PERFECT[:50], ["forecaster.repair_groups=region"], ["lccf repair"]),
        (PERFECT[:50].drop(columns="mean"), [], ["a column mean", "lower and upper"]),
        (PERFECT[:50].assign(y=1), [], ["constant"]),
        (PERFECT[:5], [], ["at least 10"]),
        (PERFECT[:200].assign(r=0.5), [], ["'r' is not spread evenly"]),
        (as_quantiles(PERFECT[:50], ("Q1", "Q2", "Q3")), [], ["quartiles", "q0.25"]),
        (PERFECT[:50], ["--groups", "race"], ["'race'", "region"]),
        (PERFECT[:50], ["train.max_epochs=3"], ["no effect"]),
        (PERFECT[:50], ["some-run"], ["either a RUN or --predictions"]),
    ],
)
def test_bad_forecasts_are_told_with_their_column_and_row(lccf, tmp_path, table, extra, words):
    table.to_csv(tmp_path / "p.csv", index=False)
    result = lccf("audit", *extra, "--predictions", tmp_path / "p.csv", "--out", tmp_path)
    assert result.status == 2
    assert all(word in result.err for word in words), result.err
