"""Forecasts beyond the last day, monitoring, and updates."""

import shutil

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from benchmarks.simulated_tables import shop_sales
from lightning_ccf import InputError, audit, forecast, update
from lightning_ccf.workflows.audit import GateFailed
from tests.forecasters import TINY, mixed_table

BY_DATE = TINY | {"data.time": "date", "train.max_epochs": 10}
SALES = shop_sales().query("shop < 'D'")
KNOWN, NEXT = SALES.query("date < '2023-10-01'"), SALES.query("date >= '2023-10-01'")


@pytest.fixture(scope="module")
def sales_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales") / "run"
    lightning_ccf.train("forecaster", BY_DATE, data=KNOWN, out=folder)
    return folder


def test_trend_and_seasons_go_on_beyond_the_last_day(sales_run):
    result, y = forecast(sales_run, input=NEXT), NEXT["y"].to_numpy()
    assert ((result["lower"] <= y) & (y <= result["upper"])).mean() == pytest.approx(0.9, abs=0.06)
    by_shop = result["mean"].groupby(NEXT["shop"].to_numpy()).sum() / NEXT.groupby("shop")["y"].sum()
    np.testing.assert_allclose(by_shop, 1, atol=0.07)


def test_a_day_on_which_the_shops_were_closed_is_forecast_no_higher_than_an_open_one(tmp_path):
    is_closed = SALES["date"].dt.strftime("%m-%d") == "12-25"
    table = SALES.copy()
    table.loc[is_closed, "y"] = np.resize([0, 0.5, 0, 4.2, -3.5], is_closed.sum())
    lightning_ccf.train("forecaster", {"data.time": "date"}, data=table[:-30], out=tmp_path)
    result = forecast(tmp_path, input=table[is_closed])
    assert result["mean"].sum() < SALES["y"][is_closed].sum() and result["upper"].max() < SALES["y"].max()


def test_one_series_new_level_and_the_latest_spread_are_followed(tmp_path):
    random, days = np.random.default_rng(0), np.arange(300).repeat(8)
    table = pd.DataFrame(
        {"date": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"), "shop": [*"ABCDEFGH"] * 300}
    )
    wander = random.normal(0, 0.25, (300, 8)).cumsum(0)
    table["y"] = 50 + wander.ravel() + random.normal(size=len(days)) * np.where(days < 200, 0.5, 1.5)
    lightning_ccf.train("forecaster", BY_DATE, data=table, out=tmp_path / "run")
    later = [table[-8:].assign(date=table["date"].max() + pd.Timedelta(days=n)) for n in (5, 100)]
    soon, far = (forecast(tmp_path / "run", input=rows) for rows in later)
    assert np.abs(soon["median"] - 50 - wander[-1]).mean() < 1.0
    assert 3.29 * 1.5 < (soon["upper"] - soon["lower"]).mean() < (far["upper"] - far["lower"]).mean()


def test_calibration_is_shown_month_by_month(sales_run, tmp_path):
    rows = NEXT.assign(y=NEXT["y"] * np.where(NEXT["date"] >= "2023-12-01", 1.5, 1))
    months = audit(sales_run, input=rows, out=tmp_path).query("kind == 'period'").set_index("name")
    assert list(months["rows"]) == [93, 90, 93] and months.loc["date: 2023-12", "alarm"]
    assert months.loc["date: 2023-12", "coverage"] < 0.4 < 0.8 < months.loc["date: 2023-10", "coverage"]
    assert "Month by month" in (tmp_path / "audit.html").read_text()


def test_a_time_that_the_model_never_saw_can_order_the_audit(forecaster_run, tmp_path):
    rows = mixed_table(400, seed=4).assign(seen=["2024-01-15", "2024-02-15"] * 200)
    found = audit(forecaster_run, {"data.time": "seen"}, input=rows, out=tmp_path)
    assert list(found.query("kind == 'period'")["name"]) == ["seen: 2024-01", "seen: 2024-02"]


def test_without_targets_the_audit_reports_drift(lccf, forecaster_run, tmp_path):
    rows = mixed_table(800, seed=5).drop(columns=["y", "sex"])
    assert not audit(forecaster_run, input=rows, fail_above=0.1, gate="drift", out=tmp_path)["alarm"].any()
    moved = rows.assign(size=rows["size"] + 1, town=rows["town"].mask(rows.index < 300, "<b>Bath"), y=np.nan)
    found = audit(forecaster_run, input=moved, out=tmp_path).set_index("name")
    assert set(found.index[found["alarm"]]) >= {"size", "town", "mean"} and not found.loc["age", "alarm"]
    # A shift of one deviation has an index of about 1.
    assert found.loc["size", "psi"] == pytest.approx(0.95, abs=0.25)
    assert found.loc["town", "share_now"] == 300 / 800
    moved.to_csv(tmp_path / "moved.csv", index=False)
    printed = lccf("audit", forecaster_run, "--input", tmp_path / "moved.csv", "--out", tmp_path)
    assert printed.status == 0 and "have drifted" in printed.out
    with pytest.raises(GateFailed):
        audit(forecaster_run, input=moved, fail_above=0.25, gate="drift", out=tmp_path)
    with pytest.raises(InputError, match="no values of the target 'y'"):
        audit(forecaster_run, input=rows.assign(outcome=1), fail_above=0.25, out=tmp_path)


def test_drift_needs_the_prepared_rows(forecaster_run, tmp_path):
    copy = shutil.copytree(forecaster_run / "model", tmp_path / "model")
    with pytest.raises(InputError, match="prepared rows"):
        audit(copy, input=mixed_table(50).drop(columns="y"), out=tmp_path)


def test_an_update_scores_the_earlier_model_and_then_learns_the_new_rows(sales_run, tmp_path):
    new = NEXT.assign(y=2 * NEXT["y"])
    before = forecast(sales_run, input=new)
    metrics = update(sales_run, data=pd.concat([KNOWN[-90:], new]), out=tmp_path / "next").attrs
    assert metrics["test_rows"] == len(new)
    assert metrics["baselines"]["unrandomized"]["mae"] == pytest.approx(
        np.abs(before["median"] - new["y"].to_numpy()).mean()
    )
    after = forecast(tmp_path / "next", input=new[-30:])
    assert after["mean"].sum() == pytest.approx(new["y"][-30:].sum(), rel=0.12)
    with pytest.raises(InputError, match=r"0 rows .* not learned already"):
        update(tmp_path / "next", data=new, out=tmp_path / "again")


def test_a_day_that_is_held_out_whole_stays_in_the_table(sales_run, tmp_path):
    def stored(run, pattern):
        return [pd.read_parquet(file) for file in (run / "prepared").glob(pattern)]

    # A day's lot follows from its date, and a month's update shows which days are held out.
    update(sales_run, {"train.max_epochs": 1}, data=NEXT[:93], out=tmp_path / "month")
    held = pd.to_datetime(stored(tmp_path / "month", "test/*-held.parquet")[0]["date"].min(), unit="D")
    run, nights = sales_run, [NEXT[NEXT["date"] == day] for day in (held, held + pd.Timedelta(days=1))]
    for number, rows in enumerate(nights):
        update(run, {"train.max_epochs": 1}, data=rows, out=tmp_path / str(number))
        run = tmp_path / str(number)
    assert sorted(pd.concat(stored(run, "*/*.parquet"))["y"]) == sorted(pd.concat([KNOWN, *nights])["y"])


def test_a_known_id_replaces_its_row_and_new_categories_are_learned(forecaster_run, tmp_path):
    corrected = mixed_table(2000)[:100].assign(y=9.0)
    new = pd.concat([corrected, mixed_table(2000)[100:150], mixed_table(300, seed=7).assign(town="Bath")])
    assert update(forecaster_run, data=new, out=tmp_path / "next").attrs["test_rows"] == 400
    assert (
        len(
            pd.concat(
                pd.read_parquet(tmp_path / "next" / "prepared" / s) for s in ("train", "validation", "test")
            )
        )
        == 2300
    )
    assert not forecast(tmp_path / "next", input=new[-5:])["unseen"].any()


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda t: t.drop(columns="age"), [], "lack these columns .*: age"),
        (lambda t: t.assign(height=1), [], "columns that the run's table lacks: height.*data.ignore=height"),
        (lambda t: t.assign(size="big"), [], "'size' holds 'big'"),
        (lambda t: t, ["forecaster.width=8"], "was settled"),
    ],
)
def test_an_update_whose_columns_differ_is_refused(forecaster_run, tmp_path, change, settings, words):
    with pytest.raises(InputError, match=words):
        update(forecaster_run, settings, data=change(mixed_table(50, seed=8)), out=tmp_path / "next")


@pytest.mark.parametrize("stray", ["2033-05-01", "1970-01-01"])
def test_one_mistyped_date_changes_next_month_little(sales_run, tmp_path, stray):
    table = KNOWN.assign(date=KNOWN["date"].mask(KNOWN.index == KNOWN.index[1000], pd.Timestamp(stray)))
    notes = lightning_ccf.train("forecaster", BY_DATE, data=table, out=tmp_path / "run").attrs["details"][
        "test"
    ]["notes"]
    clean, found = (
        forecast(run, input=NEXT[:93])[["lower", "upper"]].mean() for run in (sales_run, tmp_path / "run")
    )
    np.testing.assert_allclose(found, clean, rtol=0.04)
    assert stray in " ".join(notes)


def test_where_equal_rows_are_common_only_a_whole_month_counts_as_sent_again(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"month": np.arange(1500) // 150, "kind": random.choice([*"abc"], 1500)})
    table["y"] = 1 * (random.random(1500) < 0.3)
    lightning_ccf.train("forecaster", TINY | {"data.time": "month"}, data=table[:1300], out=tmp_path / "run")
    for name, start in (("the rest", 1300), ("two months again", 1050)):
        update(tmp_path / "run", data=table[start:], out=tmp_path / name)
        stored = pd.concat(
            pd.read_parquet(tmp_path / name / "prepared" / s) for s in ("train", "validation", "test")
        )
        assert sorted(stored[[*table]].values.tolist()) == sorted(table.values.tolist())
