"""Columns whose content does not show in a file's first lines or cells."""

import datetime
import json

import pandas as pd
import pyarrow as pa
import pytest

from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.events.reader import open_events


def events_of(file, **settings):
    log = open_events(EventConfig(path=str(file), **settings))
    return pa.concat_tables(block.events for block in log.scan()).to_pandas()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_typed_date_is_joined_to_its_time_of_day(suffix, tmp_path):
    clock = [datetime.time(9, 30), datetime.time(8, 15, 1)]
    table = pd.DataFrame({"user": "a", "item": ["x", "y"], "Date": pd.Timestamp("2024-03-01"), "Time": clock})
    file = tmp_path / f"log.{suffix}"
    (table.to_excel if suffix == "xlsx" else table.to_parquet)(file, index=False)
    wanted = [pd.Timestamp(f"2024-03-01 {time}").value for time in clock]
    assert list(events_of(file)["time"]) == list(events_of(file, time="Date")["time"]) == wanted


def test_a_named_json_key_may_first_occur_late(tmp_path):
    rows = [{"user": "a", "item": "x"}] * 1500 + [{"user": "b", "item": "y", "rating": 4}]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(events_of(tmp_path / "log.jsonl", rating="rating")["rating"].dropna()) == [4]


def test_a_last_column_without_a_header_may_first_be_filled_late(tmp_path):
    (tmp_path / "log.csv").write_text("".join(f"{row},7,\n" for row in range(300)) + "1,8,4\n")
    assert list(events_of(tmp_path / "log.csv", rating=2)["rating"].dropna()) == [4]
    guesses = open_events(EventConfig(path=str(tmp_path / "log.csv"))).guesses
    assert any("column 2 is empty" in guess.reason for guess in guesses)
