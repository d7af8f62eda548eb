"""Which groups an audit names, how it counts them, and what it keeps out of its files."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from benchmarks.simulated_tables import perfect_forecasts
from lightning_ccf import audit
from lightning_ccf.forecaster.audit import verdict
from tests.forecasters import TINY, fitted, mixed_table


@pytest.mark.parametrize("codes", [range(1, 7), range(12), (10, 20, 30, 99)])
def test_whole_number_codes_name_groups(findings_of, codes):
    random, rows = np.random.default_rng(0), 1500 * len(codes)
    table = pd.DataFrame(
        {"branch": random.choice(codes, rows), "probability": random.uniform(0.1, 0.2, rows)}
    )
    rate = table["probability"] * np.where(table["branch"] == codes[2], 1.5, 1)
    findings = findings_of(table.assign(y=random.random(rows) < rate))
    named = [group["name"] for group in findings["groups"] if group["kind"] == "named"]
    assert named == [f"branch: {code}" for code in codes]
    assert verdict.alarms(findings)[0]["name"] == f"branch: {codes[2]}"


def test_a_group_with_several_descriptions_raises_one_alarm(findings_of):
    table = perfect_forecasts(3000)
    north = table["region"] == "north"
    findings = findings_of(table.assign(office=np.where(north, 7, 8), y=table["y"] + north))
    [group] = [group for group in verdict.alarms(findings) if group["rows"] == north.sum()]
    assert (group["name"], group["also"][0]) == ("region: north", "office: 7")
    assert len(group["also"]) > 1


def test_a_found_group_has_its_size_among_all_rows(findings_of):
    table = perfect_forecasts(2880)
    older = table["age"].rank(ascending=False) <= 1396
    findings = findings_of(table.assign(age=30.5 + 40 * older, y=table["y"] + 3 * older * table["deviation"]))
    [group] = [group for group in findings["groups"] if group["kind"] == "adversary"]
    assert (group["rows"], round(group["share"], 2)) == (1396, 0.48)
    assert group["scored_rows"] == pytest.approx(1396 / 2, rel=0.1)


def test_reports_hold_no_ids_and_no_ignored_values(tmp_path):
    table = mixed_table(1200).assign(
        id=lambda t: "secret-" + t["id"], y=lambda t: t["y"] + 9 * (t.index < 300)
    )
    people = np.where(table.index < 300, 0, table.index % 30)
    table = table.assign(
        email=[f"secret-{n}@example.org" for n in people], note=[f"secret-{n % 3}" for n in people]
    )
    lightning_ccf.train("forecaster", TINY | {"data.ignore": "note"}, data=table, out=tmp_path / "run")
    audit(tmp_path / "run", input=table.assign(email="secret-new@example.org"), out=tmp_path / "new")
    given = table.assign(mean=0.0, deviation=2.5)
    assert audit(None, ["data.ignore=note"], predictions=given, out=tmp_path / "given")["alarm"].any()
    files = [*tmp_path.glob("*/audit.*"), tmp_path / "run/report.html", tmp_path / "run/metrics.json"]
    assert len(files) == 6
    assert not [file for file in files if "secret" in file.read_text()]


def test_of_a_wide_table_only_the_likely_features_are_shuffled(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1500, 150))).add_prefix("x")
    findings = fitted(table.assign(y=2 * table["x140"] + random.normal(size=1500)), tmp_path).test.details
    assert findings["importance"][0]["feature"] == "x140"
    assert (len(findings["importance"]), findings["features_not_shuffled"]) == (24, 126)


def test_columns_made_from_the_target_raise_no_alarm_and_repair_nothing(findings_of, tmp_path):
    random = np.random.default_rng(3)
    mean, error = random.uniform(0, 9, 1500), random.normal(size=1500)
    table = pd.DataFrame({"mean": mean, "std": 1.0, "y": mean + error, "residual": (-error).round(3)})
    findings = findings_of(table.assign(squared=error**2, y_cents=100 * table["y"]))
    assert not verdict.alarms(findings)
    assert "residual, squared, y_cents" in findings["notes"][-1]
    with pytest.raises(lightning_ccf.InputError, match="'residual' gives the target 'y' away"):
        lightning_ccf.repair(predictions=table, out=tmp_path / "repaired")
