"""The audit tests what forecasts state, such as amounts and a few quantiles, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lightning_ccf
from benchmarks.false_alarms import KINDS, alarms, audited, policies
from benchmarks.simulated_tables import loan_losses
from lightning_ccf import audit, forecast
from lightning_ccf.forecaster.audit import verdict
from tests.forecasters import TINY


def names(findings):
    return [group["name"] for group in verdict.alarms(findings)]


@pytest.mark.parametrize("kind", KINDS)
def test_perfect_forecasts_seldom_raise_an_alarm(kind, tmp_path):
    assert sum(map(bool, alarms(kind, audits=6, rows=1500, folder=tmp_path))) <= 1


@pytest.mark.parametrize(("times", "words"), [(3, "too small"), (0.2, "too large")])
def test_amounts_that_are_off_fail_the_gate_though_their_rate_is_right(tmp_path, times, words):
    findings = audited("lognormal losses", policies("lognormal losses", 20_000, 1, times), tmp_path)
    group = verdict.alarms(findings)[0]
    assert (group["name"], group["rate_alarm"]) == ("zone: 3", False)
    assert group["plain_error"] < 0.02
    assert words in verdict.diagnosis(group, findings)[0]
    assert "zone: 3" in verdict.gate(findings, 0.1, "groups")["failing"]


def test_one_huge_loss_raises_no_alarm(tmp_path):
    table = policies("Pareto losses", 3000, 2)
    table.loc[table["y"].idxmax(), "y"] = 1e12
    assert not names(audited("Pareto losses", table, tmp_path))


@pytest.mark.exhaustive
def test_doubling_one_sexs_motor_claims_raises_an_alarm_that_names_it(data_dir, tmp_path):
    table = pd.read_parquet(data_dir / "bemtpl97" / "policies.parquet").drop(columns="nclaims")
    table = table.sample(frac=1, random_state=0)
    lightning_ccf.train("forecaster", TINY | {"data.target": "amount"}, data=table[:30_000], out=tmp_path)
    later = table[-20_000:]
    for doubled, other in (("female", "male"), ("male", "female")):
        rows = later.assign(amount=later["amount"] * np.where(later["sex"] == doubled, 2, 1))
        groups = {g["name"]: g for g in audit(tmp_path, input=rows, out=tmp_path).attrs["groups"]}
        assert groups[f"sex: {doubled}"]["amount_ratio"] > 1.5
        assert [groups[f"sex: {sex}"]["amount_alarm"] for sex in (doubled, other)] == [True, False]


def delays(levels, rows=4000):
    """Skewed targets beside their true quantiles."""
    random = np.random.default_rng(3)
    table = pd.DataFrame(
        {"depot": random.choice(["east", "west"], rows), "miles": random.uniform(1, 9, rows)}
    )
    truth = stats.weibull_min(0.6, scale=table["miles"])
    return table.assign(y=truth.ppf(random.random(rows)), **{f"q{at}": truth.ppf(at) for at in levels})


@pytest.mark.parametrize("levels", [(0.1, 0.9), (0.25, 0.5, 0.75), (0.9, 0.99)])
def test_quantiles_are_tested_at_their_levels_and_not_between_them(findings_of, levels):
    table = delays(levels)
    assert not names(findings_of(table))
    findings = findings_of(table.assign(y=table["y"] * np.where(table["depot"] == "west", 2, 1)))
    assert names(findings)[0] == "depot: west"
    assert "quantile is too low" in verdict.summary(findings)[2]


@pytest.mark.parametrize("atom", [0.0, 30.0])
def test_equal_quantiles_are_an_atom(findings_of, atom):
    table = delays(()).assign(**dict.fromkeys(("q0.1", "q0.5", "q0.9"), atom))
    draw = np.random.default_rng(0).random(len(table))
    for share_in_the_west, expected in ((0.05, []), (0.3, ["depot: west"])):
        late = draw < np.where(table["depot"] == "west", share_in_the_west, 0.05)
        assert names(findings_of(table.assign(y=atom + late * table["y"])))[:1] == expected


@pytest.fixture(scope="module")
def losses_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("losses")
    lightning_ccf.train("forecaster", TINY | {"train.max_epochs": 10}, data=loan_losses(6000), out=folder)
    return folder


@pytest.mark.parametrize(
    ("options", "dropped"),
    [({}, []), ({"randomized": True}, []), ({"randomized": True}, ["r"]), ({"quantiles": [0.2, 0.9]}, [])],
)
def test_a_forecasters_own_output_is_audited_by_its_plain_columns(findings_of, losses_run, options, dropped):
    loans = loan_losses(1500, seed=1)
    joined = loans.join(forecast(losses_run, input=loans, **options).drop(columns=["row", *dropped]))
    findings = findings_of(joined)
    assert not names(findings)
    assert findings["groups"][0]["expected_rate"] == pytest.approx(joined["probability"].mean())
    assert "purpose: car" in names(
        findings_of(joined.assign(y=joined["y"] * (1 + 9 * (loans["purpose"] == "car"))))
    )
