"""A moment means the same in training and in a request, however each spells it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lightning_ccf import InputError
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.typed import IN_MEMORY, RowTyper
from tests.forecasters import task_on

# Sorted, and the clocks change only after the first weeks.
TIMES = pd.date_range("2023-02-01", periods=400, freq="17h", tz="Australia/Sydney")
# 14:30 in Sydney's winter.
ZONED = ["2023-07-03T04:30:00Z", "2023-07-03 06:30+02:00", pd.Timestamp("2023-07-03 13:30", tz="Asia/Tokyo")]
UNZONED = "2023-07-03 14:30"


def reader(folder, name, cells, settings=()):
    """Prepares a table with this column, and gives a function from a request's cell to its features."""
    table = pd.DataFrame({name: cells, "y": np.random.default_rng(0).normal(size=len(cells))})
    columns = PreparedTable(task_on(table, folder, settings)[1]).profile.columns
    typer = RowTyper(columns, labelled=False)
    return lambda cell: typer(pa.table({name: [cell]}), IN_MEMORY, str).to_pylist()[0]


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (TIMES, {}),
        (TIMES.astype(str), {}),
        (TIMES.tz_localize(None), {"data.time_zone": "Australia/Sydney"}),
        (TIMES.tz_convert("UTC").astype(str), {"data.time_zone": "Australia/Sydney"}),
    ],
    ids=["typed", "offsets", "stated", "stated for UTC"],
)
def test_a_request_is_read_on_the_clocks_of_training(tmp_path, cells, settings):
    read = reader(tmp_path, "at", cells, settings)
    assert [read(cell)["at (hour)"] for cell in (*ZONED, UNZONED)] == [14] * 4


def test_a_zone_on_one_side_only_is_refused(tmp_path):
    read = reader(tmp_path / "none", "at", TIMES.tz_localize(None))
    assert read(UNZONED)["at (hour)"] == 14
    with pytest.raises(InputError, match=r"with a zone.*data\.time_zone"):
        read(ZONED[0])
    places = ["Asia/Tokyo", "America/Lima", "Europe/Oslo"]
    read = reader(tmp_path / "many", "at", [str(t.tz_convert(places[n % 3])) for n, t in enumerate(TIMES)])
    assert {read(cell)["at (hour)"] for cell in ZONED} == {4}
    with pytest.raises(InputError, match=r"without a zone.*data\.time_zone"):
        read(UNZONED)


@pytest.mark.parametrize(
    ("name", "settings"), [("InvoiceDate", {}), ("shipped", {}), ("v", {"data.time": "v"})]
)
def test_excels_day_numbers_are_dates(tmp_path, name, settings):
    read = reader(tmp_path, name, 44_900 + np.arange(400) // 2, settings)
    # 45,000 is Wednesday, 15 March 2023.
    assert read(45_000) == read("2023-03-15")
    assert (read(45_000)[f"{name} (month)"], read(45_000)[f"{name} (weekday)"]) == (3, 2)


@pytest.mark.parametrize(("name", "least"), [("salary", 44_900), ("shipped", 4000)])
def test_other_numbers_stay_numbers(tmp_path, name, least):
    assert reader(tmp_path, name, least + np.arange(400) // 2)(45_000)[name] == 45_000
