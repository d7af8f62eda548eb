"""Rows that only the whole log shows to be wrong, as `inspect` and `prepare` both find them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.data.log.counting import counted_events
from tests.data.saved_logs import read, save
from tests.shops import visits

LOG = visits(1500)


def rows(times, users="odd"):
    return pd.DataFrame({"user": users, "item": "p3", "time": pd.to_datetime(times)})


def rejected_by_both(path, out):
    lightning_ccf.prepare("recommender", {"data.path": path}, out=out)
    found = json.loads((out / "manifest.json").read_text())
    facts = lightning_ccf.inspect(path)
    assert (facts["rows"], facts["rejected_by_reason"]) == (found["rows"], found["rejected"])
    return found["rejected"]


@pytest.mark.parametrize(
    "strays",
    [
        rows(["2052-04-01"]),
        rows(["2026-04-20"]),
        rows(["1970-01-01", "2005-03-09", "2205-01-01"], ["a", "b", "c"]),
        rows(["1900-01-01"] * 60, [f"a{n}" for n in range(60)]),
        rows(["2099-12-31"] * 60, [f"a{n}" for n in range(60)]),
        rows(pd.date_range("2025-09-01", periods=70)),
    ],
    ids=["decades late", "a year late", "at both ends", "a placeholder", "a future one", "one wrong clock"],
)
def test_stray_times_are_rejected_by_their_lines(strays, tmp_path):
    pd.concat([strays, LOG]).to_csv(tmp_path / "log.csv", index=False)
    assert rejected_by_both(tmp_path / "log.csv", tmp_path / "out") == {"stray time": len(strays)}
    assert pd.read_csv(tmp_path / "out/rejected.csv")["line"].tolist() == list(range(2, len(strays) + 2))


@pytest.mark.parametrize(
    "log",
    [
        pd.concat([LOG, visits(200, start="2026-03-01", days=5, seed=1)]),
        pd.concat([visits(9000), visits(80, start="2026-03-01", days=1, seed=1)]),
        pd.concat([rows(["2022-05-01", "2023-01-01"]), LOG]),
        pd.concat([LOG, rows(["2025-05-12"])]),
        visits(1500, start="2140-01-01"),
        visits(40, days=3000, start="2012-01-01"),
        LOG.assign(time=visits(1500, days=730, start="2020-01-01")["time"].dt.to_period("M").dt.start_time),
        LOG.assign(time=LOG.groupby("user").cumcount()),
    ],
    ids=[
        "two seasons",
        "a season's first day",
        "a thin start",
        "a pause",
        "shifted dates",
        "sparse",
        "monthly",
        "positions",
    ],
)
def test_ordinary_times_are_kept(log):
    assert lightning_ccf.inspect(log)["rows"] == len(log)


def test_a_key_keeps_times_that_look_stray():
    assert (
        lightning_ccf.inspect(pd.concat([LOG, rows(["2052-04-01"])]), ["data.check_times=false"])["rows"]
        == 1501
    )


def test_a_file_that_is_there_twice_counts_once_in_any_format(tmp_path):
    log = LOG.assign(price=np.resize([1.5, 20.0], len(LOG)), sent=LOG["time"].dt.normalize(), gift=True)
    (tmp_path / "in").mkdir()
    log.to_csv(tmp_path / "in/log.csv", index=False, float_format="%.2f")
    log[::-1].to_parquet(tmp_path / "in/log (1).parquet")
    (tmp_path / "in/log.csv.gz").write_bytes(gzip.compress((tmp_path / "in/log.csv").read_bytes()))
    log.assign(price=3).to_csv(tmp_path / "in/other.csv", index=False)
    assert rejected_by_both(tmp_path / "in", tmp_path / "out") == {"given twice": 2 * len(log)}


def test_few_ids_beside_many_without_a_header_are_asked_about(tmp_path):
    visits(900, users=600, items=20)[["item", "user"]].to_csv(tmp_path / "log", index=False, header=False)
    with pytest.raises(InputError, match=r"data\.user=1 data\.item=0"):
        lightning_ccf.inspect(tmp_path / "log")
    with pytest.raises(InputError, match="Which is the user"):
        lightning_ccf.prepare("recommender", {"data.path": tmp_path / "log"}, out=tmp_path / "out")
    assert lightning_ccf.inspect(tmp_path / "log", ["data.user=1"])["items"] == 20


def test_a_user_counts_for_a_few_times_what_the_busiest_others_do():
    lengths = [20] * 30 + [400, 400]
    users = np.repeat(np.arange(32), lengths)
    items = np.concatenate([*[np.arange(20) // 2] * 30, np.zeros(400, int), np.arange(400)])
    counted = counted_events(users, users << 32 | items)
    assert np.bincount(users, counted).tolist() == [20] * 30 + [5 * 2, 5 * 20]
    assert counted[-400:].tolist() == [False, False, False, True] * 100


@pytest.mark.parametrize(("whole", "cut"), [("1741000000", "174100000"), ("2025-03-15 10:00", "2025-03-1")])
def test_a_last_line_that_is_cut_off_in_its_time_is_rejected(tmp_path, whole, cut):
    text = "user,item,time\n" + f"ann,hat,{whole}\n" * 30 + f"bo,map,{cut}"
    assert read(save(tmp_path, text))[1] == [(32, "last line cut off")]
    assert read(save(tmp_path, text.removesuffix(cut) + whole))[1] == []


def test_a_zone_in_brackets_is_read_or_its_row_rejected(tmp_path):
    spellings = [
        "14:00 (EDT)",
        "19:00[Europe/London]",
        "20:00+02:00[Europe/Paris]",
        "21:00 (GMT+3)",
        "18:00 (UTC)",
    ]
    file = save(
        tmp_path, "user,item,time\n" + "".join(f"a,b,2025-07-01 {s}\n" for s in [*spellings, "9:00 (IST)"])
    )
    events, rejected = read(file)
    assert {event["time"] for event in events} == {pd.Timestamp("2025-07-01 18:00").value}
    assert rejected == [(7, "unreadable time")]


def test_a_time_key_that_starts_late_is_asked_about(tmp_path):
    lines = [{"user": "a", "item": "b"}] * 1200 + [{"user": "a", "item": "c", "event_time": 1741000000}]
    file = save(tmp_path, "".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(InputError, match=r"line 1201 .* data\.time=event_time"):
        read(file)
    assert len(read(file, time="none")[0]) == 1201


@pytest.mark.parametrize(
    ("mark", "path"),
    [
        (".hoodie/hoodie.properties", "table"),
        ("_delta_log/00000.json", "table/data/day=1"),
        ("_delta_log/00000.json", "*/data/*/*.parquet"),
        ("metadata/v1.metadata.json", "table/data"),
    ],
)
def test_the_bare_files_of_a_table_with_a_history_are_refused(mark, path, tmp_path):
    for name in (mark, "data/day=1/part.parquet"):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        LOG.to_parquet(tmp_path / "table" / name)
    with pytest.raises(InputError, match=r"is a table of (Delta|Iceberg|Hudi)"):
        lightning_ccf.inspect(tmp_path / path)


def test_a_second_header_row_is_no_user(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    body = "".join(f"c{n},{'ab'[n % 2]}\n" for n in range(40))
    keys = {"data.path": tmp_path / "log.csv", "data.user_features": tmp_path / "users.csv"}
    keys["data.user_features"].write_text("id,tier\nCustomer number,Loyalty tier\n" + body)
    with pytest.raises(InputError, match="second header"):
        lightning_ccf.prepare("recommender", keys, out=tmp_path / "out")
    keys["data.user_features"].write_text("id,tier\nguest,a\n" + body)
    lightning_ccf.prepare("recommender", keys, out=tmp_path / "out")
    assert len(pd.read_parquet(tmp_path / "out/shards/features-00000.parquet")) == 41
