"""Serial numbers and leaks are kept from the model, and ordinary columns are not."""

import numpy as np
import pandas as pd
import pytest

from lightning_ccf import InputError
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.profile import Numeric
from tests.forecasters import task_on

ROWS = 1200
RANDOM = np.random.default_rng(7)
TENURE, NOISE, DRAW = RANDOM.uniform(0, 60, ROWS), RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
BILL = (80 + TENURE + 12 * NOISE).round(2)
LEFT = (0.1 + TENURE / 200 > DRAW).astype(int)
REFUND = (LEFT * RANDOM.lognormal(4, 1, ROWS)).round(2)
DAYS = pd.Series(pd.date_range("2019-03-01", periods=ROWS))
COUNT = np.arange(ROWS)


def features(folder, y, columns, settings=()):
    prepared = task_on(pd.DataFrame({"tenure": TENURE, **columns, "y": y}), folder, settings)[1]
    return PreparedTable(prepared).profile.columns.features


LEAKS = {
    "with tax": (BILL, BILL * 1.19),
    "log, reversed": (BILL, -np.log(BILL).round(3)),
    "rounded": (BILL, BILL.round(-1)),
    "band": (BILL, pd.qcut(BILL, 6, labels=list("uvwxyz")).astype(str)),
    "copy with gaps": (BILL, np.where(DRAW < 0.6, np.nan, BILL)),
    "status": (LEFT, np.where(LEFT, "closed", np.where(NOISE > 0, "active", "paused"))),
    "flag with slips": (LEFT, LEFT ^ (COUNT % 200 == 0)),
    "amount if yes": (LEFT, REFUND),
    "date if yes": (LEFT, DAYS.where(LEFT == 1)),
    "remark if yes": (LEFT, pd.Series([f"call {n}" for n in COUNT]).where(LEFT == 1)),
    "remark or none": (LEFT, np.where(LEFT, [f"call {n}" for n in COUNT], "no call")),
    "above a limit": (BILL, BILL > 115),
    "three bands": (BILL, pd.qcut(BILL, 3, labels=["low", "mid", "high"]).astype(str)),
    "liked, of stars": (1 + COUNT % 5, COUNT % 5 > 2),
    "count of an amount": (REFUND, LEFT * (1 + COUNT % 2)),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_column_that_gives_the_target_away_is_refused_by_name(tmp_path, case):
    y, leak = LEAKS[case]
    with pytest.raises(InputError, match=r"'later' gives the target 'y' away.*data\.legitimate=later"):
        features(tmp_path, y, {"later": leak})


@pytest.mark.parametrize(
    ("key", "left"), [("legitimate", ["tenure", "gross"]), ("hidden", None), ("ignore", None)]
)
def test_a_key_settles_a_leak(tmp_path, key, left):
    assert features(tmp_path, BILL, {"gross": BILL * 1.19}, {f"data.{key}": "gross"}) == (left or ["tenure"])


WALK = 500 + NOISE.cumsum()
ORDINARY = {
    "little noise": (TENURE + 0.5 * NOISE, "plan", COUNT % 3),
    "sharp classes": (1 * (TENURE + 4 * NOISE > 30), "plan", COUNT % 3),
    "groups far apart": (50 * (COUNT % 8) + NOISE, "plan", COUNT % 8),
    "two groups that just part": (6 * (COUNT % 2) + NOISE, "plan", COUNT % 2),
    "steady growth": (DRAW.cumsum(), "year", 800 + COUNT),
    "a name in the plural": (COUNT + 40 * NOISE, "days", COUNT),
    "yesterday's value": (WALK, "before", np.r_[500, WALK[:-1]]),
    "running total": (DRAW.cumsum(), "day", DAYS),
    "a trend in steps": (COUNT + 40 * NOISE, "step", COUNT),
    "distinct quantities": (BILL, "credit_line", np.exp(12 + NOISE[::-1]).round()),
    "few ids": (BILL, "shop_id", COUNT % 25),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_column_stays_a_feature(tmp_path, case):
    y, name, column = ORDINARY[case]
    assert features(tmp_path, y, {name: column})[:2] == ["tenure", name]


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("ContractNo", 70_000 + COUNT),
        ("contract_number", (1 + COUNT % 7).cumsum()),
        ("row", COUNT),
        ("client_id", COUNT // 2),
        ("contract", [f"K-{n}" for n in COUNT]),
    ],
)
def test_a_serial_number_of_a_sorted_file_is_left_out(tmp_path, capsys, name, numbers):
    assert features(tmp_path, np.sort(LEFT), {name: numbers}) == ["tenure"]
    assert f"left out (see data.legitimate): {name}" in capsys.readouterr().err


def test_a_counter_with_any_name_is_left_out_unless_the_target_follows_it(tmp_path):
    assert features(tmp_path / "a", BILL, {"contract": 10 * COUNT}) == ["tenure"]
    drifting = BILL + COUNT / 20
    with pytest.raises(InputError, match=r"'contract' looks like a serial number.*data\.legitimate=contract"):
        features(tmp_path / "b", drifting, {"contract": 10 * COUNT})
    for key in ("legitimate", "time"):
        kept = features(tmp_path / key, drifting, {"contract": 10 * COUNT}, {f"data.{key}": "contract"})
        assert kept == ["tenure", "contract"]


def test_a_small_table_does_not_lose_the_counter_that_its_target_follows(tmp_path):
    table = pd.DataFrame({"tenure": TENURE, "storey": COUNT, "y": 3 * COUNT + 20 * NOISE})[:60]
    with pytest.raises(InputError, match=r"data\.legitimate=storey"):
        task_on(table, tmp_path)


@pytest.mark.parametrize(
    ("name", "least"), [("amount_financed", 33_000), ("pay_per_month", 33_000), ("spent_to_date", 5000)]
)
def test_a_quantity_is_not_taken_for_day_numbers(tmp_path, name, least):
    assert features(tmp_path, BILL, {name: (least + 20_000 * DRAW).round()}) == ["tenure", name]


def test_neither_a_stray_value_nor_a_wide_range_makes_a_placeholder_familiar():
    low, high = Numeric.of(np.r_[TENURE, 1e7]).familiar
    assert low < -1 and 70 < high < 9999
    low, high = Numeric.of(np.exp(10 + 0.6 * NOISE)).familiar
    assert low == 0 and high > np.exp(10 + 0.6 * NOISE.max())
