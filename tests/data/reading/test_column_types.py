"""Every column type that pandas and Polars make is read, or refused by name."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.frames import stage_frame
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.data.reading.values import to_ids, to_numbers
from tests.data.saved_logs import EVENTS, HEADER, ROWS, column, read

MONTHS = pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M")
STARTS = ["2024-01-01", None, "2024-03-01"]
BANDS = pd.cut([5, np.nan, 45], [0, 30, 60])
CENTS = [decimal.Decimal("1.50"), None, decimal.Decimal("2.00")]
DAYS = [datetime.date(2024, 1, 1), None, datetime.date(2024, 3, 1)]
NUMBERS, WORDS = ["1", None, "2"], ["a", None, "b"]

COLUMNS = {
    "bands": (pd.Series(BANDS), ["(0, 30]", None, "(30, 60]"]),
    "intervals": (pd.Series(pd.arrays.IntervalArray(BANDS)), ["(0.0, 30.0]", None, "(30.0, 60.0]"]),
    "periods": (pd.Series(MONTHS), STARTS),
    "categories of periods": (pd.Series(MONTHS, dtype="category"), STARTS),
    "categories": (pd.Series(WORDS, dtype="category"), WORDS),
    "mixed categories": (pd.Series([1, None, "b"], dtype="category"), ["1", None, "b"]),
    "decimals": (pd.Series(CENTS), ["1.50", None, "2"]),
    "nullable": (pd.Series([1, None, 2], dtype="UInt8"), NUMBERS),
    "halves": (pd.Series([1, None, 2], dtype="float16"), NUMBERS),
    "sparse": (pd.Series([1, np.nan, 2], dtype="Sparse[float]"), NUMBERS),
    "complex": (pd.Series([1j, np.nan, 2j]), ["1j", None, "2j"]),
    "lists": (pd.Series([[1], None, [2, 3]]), ["[1]", None, "[2, 3]"]),
    "empty records": (pd.Series([{}, None, {}]), [None] * 3),
    "Polars text": (pl.Series(WORDS), WORDS),
    "Polars categories": (pl.Series(WORDS, dtype=pl.Categorical), WORDS),
    "Polars enum": (pl.Series(WORDS, dtype=pl.Enum(["b", "a"])), WORDS),
    "Polars bytes": (pl.Series([b"a", None, b"b"]), WORDS),
    "Polars objects": (pl.Series(WORDS, dtype=pl.Object), WORDS),
    "Polars long integers": (pl.Series([1, None, 2**100], dtype=pl.Int128), ["1", None, str(2**100)]),
    "Polars decimals": (pl.Series(CENTS), ["1.50", None, "2"]),
    "Polars dates": (pl.Series(DAYS), STARTS),
    "Polars times": (pl.Series([datetime.time(9), None, datetime.time(8)]), ["09:00:00", None, "08:00:00"]),
    "Polars arrays": (pl.Series([[1], None, [2]], dtype=pl.Array(pl.Int8, 1)), ["[1]", None, "[2]"]),
    "Polars records": (pl.Series([{"a": 1}, None, {"a": 2}]), ["{'a': 1}", None, "{'a': 2}"]),
    "Polars nulls": (pl.Series([None] * 3), [None] * 3),
}


def staged(frame, folder):
    return stage_frame(frame, Location.of(folder))


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_of_any_type_is_read(tmp_path, kind):
    series, expected = COLUMNS[kind]
    source = open_source(SourceConfig(path=staged(series.to_frame("x"), tmp_path)))
    cells = source.sample()["x"]
    texts = [
        text and text.partition(" 00:00:00")[0].partition(".000")[0] for text in to_ids(cells).to_pylist()
    ]
    assert texts == expected
    numbers, bad = to_numbers(cells, source)
    assert np.isnan(numbers[1]) and not bad[1]


@pytest.mark.parametrize("holder", [pd.DataFrame, pa.table])
def test_bands_are_categories_and_periods_are_numbered_features(holder):
    ages = np.arange(20, 60)
    table = pd.DataFrame({"band": pd.cut(ages, [0, 30, 60]), "month": MONTHS[ages % 3], "y": ages})
    facts = lightning_ccf.inspect(holder(table), {"data.target": "y"})
    assert (facts["categorical"], facts["numeric"]) == (["band"], ["month"])


def test_periods_in_a_file_are_dates_to_a_process_that_has_not_seen_one(tmp_path):
    pd.DataFrame({"user": "a", "item": "x", "time": MONTHS.dropna()}).to_parquet(tmp_path / "log")
    program = "import sys; from tests.data.saved_logs import column; print(column(sys.argv[1], 'time'))"
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "log"], capture_output=True, text=True)
    assert done.stdout.strip() == str([pd.Timestamp(day).value for day in STARTS if day])


@pytest.mark.parametrize("role", ["user", "item", "rating", "time"])
def test_lists_in_a_role_are_refused_by_name(tmp_path, role):
    table = pd.DataFrame(ROWS, columns=HEADER).drop(columns=role).assign(basket=[[1, 2]] * len(ROWS))
    with pytest.raises(InputError, match=f"The {role} column, basket, holds lists"):
        column(staged(table, tmp_path), role, **{role: "basket"})


def test_polars_frames_lazy_or_not(tmp_path):
    frame = pl.DataFrame(ROWS, HEADER, orient="row").cast({"user": pl.Categorical, "time": pl.Int64})
    assert read(staged(frame, tmp_path)) == read(staged(frame.lazy(), tmp_path)) == (EVENTS, [])
    assert lightning_ccf.inspect(frame)["rows"] == len(EVENTS)
    views = pa.table(pl.DataFrame({"user": ["a", None], "item": pl.Series(["x", "y"], dtype=pl.Categorical)}))
    assert read(staged(views, tmp_path)) == ([{"user": "a", "item": "x", "liked": True}], [(2, "no user")])
