"""What `update` refuses, what it lets through, and what it counts once."""

import json

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import PreparedLog
from tests.shops import SMALL, visits

QUICK = SMALL | {"train.max_epochs": 1}
LOG = visits(3000, 400).assign(order=range(3000))
LOG["user"] = LOG["user"].str[1:].str.zfill(6)
USERS = sorted(set(LOG["user"]))


def next_day(rows=200, **options):
    day = visits(rows, 400, days=1, start="2025-04-20", seed=1, **options)
    return day.assign(user=day["user"].str[1:].str.zfill(6), order=range(5000, 5000 + rows))


def trained(folder, log, ranked=False):
    """Only a test that looks at the lists needs the ranker, which takes most of the time."""
    lightning_ccf.train("recommender", QUICK | {"ranker.signals": ranked}, data=log, out=folder / "run")
    return folder / "run"


def updated(run, events, out, settings=()):
    lightning_ccf.update(run, settings, data=events, out=out)
    manifest = json.loads((out / "prepared/manifest.json").read_text())
    return manifest["splits"]["test"]["events"], manifest["rejected"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("shop"), LOG)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda day: day.assign(user=day["user"].astype(int)), r"user ids .* only in spelling"),
        (lambda day: day.assign(item=day["item"].str.upper()), r"item ids .* 'P0' for 'p0'"),
        (lambda day: day.assign(user="9" + day["user"] + "@example.org"), "user ids .* look unlike"),
        (lambda day: day.assign(item="SKU" + day["item"].str[1:]), "item id .* 'p0' for 'SKU0'"),
        (lambda day: day.assign(user=day["item"], item=day["user"]), "are the log's items"),
    ],
    ids=["lost zeros", "capitals", "addresses", "another prefix", "swapped"],
)
def test_ids_of_another_kind_are_refused(change, cause, run, tmp_path):
    with pytest.raises(InputError, match=cause + r".*data\.check_ids=false"):
        lightning_ccf.update(run, data=change(next_day()), out=tmp_path)


def test_a_day_of_only_newcomers_and_new_items_passes(run, tmp_path):
    day = next_day(40)
    day = day.assign(user="9" + day["user"].str[1:], item=day["item"] + "99")
    assert updated(run, day, tmp_path) == (40, {})


def test_a_waived_check_holds_again_the_next_day(run, tmp_path):
    day = next_day().assign(user=lambda day: "web-" + day["user"])
    assert updated(run, day, tmp_path / "a", {"data.check_ids": False}) == (200, {})
    with pytest.raises(InputError, match="spelling"):
        updated(tmp_path / "a", day.assign(user=day["user"].str.upper()), tmp_path / "b")


def test_a_row_is_a_copy_only_if_all_of_it_is(run, tmp_path):
    again, day = LOG[-50:], next_day()
    events = pd.concat([again, again.assign(order=again["order"] + 9000), day, day[:7]])
    assert updated(run, events, tmp_path) == (250, {"given twice": 57})


def test_without_times_or_order_numbers_only_a_whole_delivery_is_a_copy(tmp_path):
    old, day = (each[["user", "item"]] for each in (LOG, next_day()))
    run = trained(tmp_path, old)
    assert len(day.merge(old.drop_duplicates())) > 30
    assert updated(run, day, tmp_path / "a") == (200, {})
    assert updated(tmp_path / "a", day[::-1], tmp_path / "b") == (0, {"given twice": 200})
    assert updated(run, pd.concat([old, day]), tmp_path / "c") == (200, {"given twice": 3000})


def test_a_stray_time_in_an_update_is_rejected(run, tmp_path):
    day = next_day()
    day.loc[3, "time"] = pd.Timestamp("2052-04-20")
    assert updated(run, day, tmp_path) == (199, {"stray time": 1})


def test_a_stray_time_that_a_run_holds_is_healed(tmp_path, monkeypatch):
    stray = next_day(1).assign(item="p110", time=pd.Timestamp("2052-04-20"))
    with monkeypatch.context() as patch:
        # A stored log from before the health check may hold such a row.
        patch.setattr("lightning_ccf.data.health.Census.usual_times", lambda *arguments: None)
        run = trained(tmp_path, pd.concat([LOG, stray]), ranked=True)
    assert updated(run, next_day(), tmp_path / "next") == (200, {"stray time": 1})
    times = PreparedLog.open(Location.of(tmp_path / "next/prepared")).sequences(0).times
    assert pd.Timestamp(times.max()) < pd.Timestamp("2025-04-21")
    assert (lightning_ccf.load(tmp_path / "next").recommend(USERS)["item"] == "p110").mean() < 0.01


def test_a_small_update_with_the_wrong_year_is_dropped_by_the_next(run, tmp_path):
    late = next_day(15).assign(time=lambda day: day["time"] + pd.Timedelta(days=365), order=range(8000, 8015))
    assert updated(run, late, tmp_path / "a") == (15, {})
    assert updated(tmp_path / "a", next_day(), tmp_path / "b") == (200, {"stray time": 15})


def test_swapped_numbers_and_a_lost_column_of_returns_are_refused(tmp_path):
    old, day = (
        each.assign(
            user=each["user"].astype(int), item=each["item"].str[1:], qty=np.resize([1] * 9 + [-1], len(each))
        )
        for each in (LOG, next_day())
    )
    run = trained(tmp_path, old)
    with pytest.raises(InputError, match="are the log's items"):
        updated(run, day.assign(user=day["item"], item=day["user"]), tmp_path / "a")
    with pytest.raises(InputError, match=r"column qty .* data\.outcomes"):
        updated(run, day.rename(columns={"qty": "signed"}), tmp_path / "b")
    assert updated(run, day, tmp_path / "c") == (200, {})


def test_times_without_a_zone_are_read_in_the_logs_zone(tmp_path):
    run = trained(tmp_path, LOG.assign(time=LOG["time"].dt.tz_localize("Asia/Tokyo")))
    day = next_day()
    updated(run, day, tmp_path / "next")
    times = PreparedLog.open(Location.of(tmp_path / "next/prepared")).sequences(0).times
    assert times.max() == day["time"].max().tz_localize("Asia/Tokyo").value


def bots(count=150):
    """New accounts, each of which likes the same ten unpopular items within an hour."""
    users, items = np.divmod(np.arange(10 * count), 10)
    times = pd.Timestamp("2025-04-20 23:00") + pd.to_timedelta(np.arange(len(users)), "s")
    rows = {"user": [f"8{n:05}" for n in users], "item": [f"p{105 + n}" for n in items], "time": times}
    return pd.DataFrame(rows).assign(order=range(9000, 9000 + len(users)))


@pytest.fixture(scope="module")
def fashions():
    """The best sellers change halfway, so the lists follow the trend."""
    later = visits(1500, 400, days=25, start="2025-03-26", seed=2, first_item=40)
    log = pd.concat([visits(1500, 400, days=25), later]).drop_duplicates(["user", "item"])
    return log.assign(user=log["user"].str[1:].str.zfill(6), order=range(len(log)))


def test_a_flood_of_bots_fails_the_update_and_a_real_change_of_taste_does_not(fashions, tmp_path):
    run = trained(tmp_path, fashions, ranked=True)
    flood = pd.concat([next_day(60, first_item=40), bots()])
    with pytest.raises(InputError, match=r"(?s)no model is saved.*item 'p1[01]\d'.*150 new.*2025-04-20T23"):
        lightning_ccf.update(run, data=flood, out=tmp_path / "flooded")
    with pytest.raises(InputError, match="no saved model"):
        lightning_ccf.load(tmp_path / "flooded")
    updated(run, flood, tmp_path / "flooded", {"evaluation.check_served": False})
    assert "p110" in set(lightning_ccf.load(tmp_path / "flooded").recommend(USERS[:1])["item"])

    updated(run, next_day(1500, first_item=90), tmp_path / "season")
    assert lightning_ccf.load(tmp_path / "season").recommend(["newcomer"])["item"][0] in ("p90", "p91")


def test_a_flood_in_the_last_rows_of_a_log_fails_its_training(fashions, tmp_path):
    with pytest.raises(InputError, match=r"(?s)no model is saved.*item 'p1[01]\d'"):
        trained(tmp_path, pd.concat([fashions, bots(25)]), ranked=True)


def test_the_scaling_keys_that_an_update_leaves_are_named(tmp_path, capsys):
    settings = QUICK | {"ranker.signals": False, "scaling.max_failures": 5, "scaling.wait_minutes": 3}
    lightning_ccf.train("recommender", settings, data=LOG, out=tmp_path / "run")
    updated(tmp_path / "run", next_day(), tmp_path / "next", ["scaling.wait_minutes=4"])
    assert "does not keep the run's scaling.max_failures=5. " in capsys.readouterr().err
