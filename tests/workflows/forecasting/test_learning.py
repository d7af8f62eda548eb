"""The served forecaster has learned what its table holds: large targets, rare ones, and the latest rows."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import lightning_ccf
from benchmarks.forecaster_peers import split_rows
from lightning_ccf import InputError, audit, forecast
from tests.forecasters import TINY, fitted, task_on

LONGER = {"train.max_epochs": 8}


def machines(rows, seed=0):
    random = np.random.default_rng(seed)
    columns = {"hours": random.uniform(100, 900, rows), "site": random.choice(["mine", "mill"], rows)}
    return random, pd.DataFrame(columns)


@pytest.mark.parametrize("side", [1, -1])
def test_a_few_huge_costs_are_learned_where_they_occur_and_move_no_median(tmp_path, side):
    random, table = machines(3000)
    breaks = (table["site"] == "mine") & (random.random(3000) < 0.06)
    cost = np.where(breaks, random.lognormal(13, 0.3, 3000), table["hours"] + random.normal(0, 30, 3000))
    cost[:3] = 1e12
    plain = fitted(table.assign(y=side * cost), tmp_path, LONGER).forecaster.forecast(table).plain()
    below = plain.cdf(side * 1e5)
    chances = pd.Series(1 - below if side > 0 else below).groupby(table["site"]).mean()
    assert chances["mine"] == pytest.approx(0.06, abs=0.02)
    assert chances["mill"] < 0.015
    assert np.abs(side * plain.median - table["hours"]).mean() < 12


@pytest.mark.parametrize("values", [[1] * 5, [310.5, 95.2, 1200.0, 640.1, 77.7]], ids=["yes", "amounts"])
def test_a_rare_outcome_keeps_its_rate(tmp_path, values):
    random, table = machines(2500)
    y = np.zeros(2500)
    y[random.choice(2500, 5, replace=False)] = values
    served = fitted(table.assign(y=y), tmp_path, LONGER).forecaster
    assert 0.001 < served.forecast(machines(500, seed=1)[1]).probability.mean() < 0.004


@pytest.mark.parametrize(
    "settings", [{"seed": 0}, {"seed": 1}, {"seed": 2}, {"data.time": "hours"}, {"data.user": "owner"}]
)
def test_every_split_gets_a_rare_outcome(tmp_path, settings):
    table = machines(1000)[1].assign(owner=np.arange(1000) % 300)
    # All four lie in the first half of the time.
    y = table["hours"].rank().isin([100, 200, 300, 480])
    task_on(table.assign(y=y.astype(int)), tmp_path, settings)
    assert [rows["y"].nunique() for rows in split_rows(tmp_path / "prepared").values()] == [2, 2, 2]


@pytest.fixture(scope="module")
def changed_run(tmp_path_factory):
    """In the last tenth of the days all costs are higher, and a new site has opened."""
    random, table = machines(2500)
    day = np.sort(random.integers(0, 500, 2500))
    table["site"] = table["site"].mask((day >= 450) & (random.random(2500) < 0.4), "port")
    table["day"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    table["y"] = 50 + 30 * (day >= 450) + 20 * (table["site"] == "port") + random.normal(0, 3, 2500)
    folder = tmp_path_factory.mktemp("changed") / "run"
    settings = TINY | {"train.max_epochs": 15, "data.time": "day"}
    return folder, lightning_ccf.train("forecaster", settings, data=table, out=folder).attrs


NEXT_DAY = pd.DataFrame({"hours": 500, "site": ["mill", "port"], "day": "2022-05-16"})


def test_the_latest_rows_are_served_and_scored_by_a_model_that_has_not_seen_them(changed_run, tmp_path):
    folder, metrics = changed_run
    result = forecast(folder, input=NEXT_DAY)
    np.testing.assert_allclose(result["median"], [80, 100], atol=5)
    assert not result["unseen"].any()
    # Half of the test rows come after the change.
    assert metrics["baselines"]["unrandomized"]["coverage"] < 0.6
    assert audit(folder, out=tmp_path).attrs["metrics"] == pytest.approx(metrics["test"])


def test_without_the_tested_model_serving_goes_on_and_its_audit_is_refused(changed_run, tmp_path):
    copy = shutil.copytree(changed_run[0], tmp_path / "run")
    shutil.rmtree(copy / "model" / "before-test")
    pd.testing.assert_frame_equal(forecast(copy, input=NEXT_DAY), forecast(changed_run[0], input=NEXT_DAY))
    with pytest.raises(InputError, match="--input"):
        audit(copy)


def test_numbers_and_dates_far_outside_training_are_counted_on_their_row(changed_run, capsys):
    rows = pd.DataFrame(
        {
            "hours": [950, 90_000, -9999, 500, 1e9],
            "site": ["mill"] * 4 + ["moon"],
            "day": ["2022-07-01"] * 3 + ["1970-01-01", "2022-01-01"],
        }
    )
    assert forecast(changed_run[0], input=rows)["unseen"].tolist() == [0, 1, 1, 1, 2]
    assert "in 3 rows, column 'hours'" in capsys.readouterr().err


@pytest.mark.parametrize("as_file", [False, True])
def test_no_file_of_a_run_holds_an_ignored_column(tmp_path, as_file):
    random, table = machines(300)
    table = table.assign(Operator=[f"name-{n}" for n in range(300)], y=random.normal(size=300))
    settings = TINY | {"data.ignore": "operator", "train.max_epochs": 1}
    if as_file:
        (tmp_path / "t.csv").write_text(table.to_csv(index=False) + "1,mill,name-300,2,a field too many\n")
        settings["data.path"] = str(tmp_path / "t.csv")
    lightning_ccf.train("forecaster", settings, data=None if as_file else table, out=tmp_path / "run")
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert any(file.parent.name == "rejected" for file in files) == as_file
    for file in files:
        content = pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
        assert b"name-" not in content, file


def test_one_row_of_a_wide_table_gets_the_answer_that_it_gets_among_many(tmp_path):
    random = np.random.default_rng(0)
    kinds = {
        "real": lambda: np.where(random.random(1200) < 0.1, np.nan, random.normal(size=1200)),
        "count": lambda: random.poisson(3, 1200),
        "flag": lambda: random.random(1200) < 0.5,
        "word": lambda: random.choice(["Oak", "oak ", "Élm", None], 1200),
        "level": lambda: pd.Categorical(random.choice(["low", "high"], 1200)),
    }
    table = pd.DataFrame({f"{kind} {n}": draw() for n in range(4) for kind, draw in kinds.items()})
    y = table["count 3"] + (table["word 2"] == "Élm") + random.normal(size=1200)
    served = fitted(table.assign(y=y), tmp_path).forecaster
    table.loc[1, ["word 1", "count 2"]] = "ash", 900
    among_many = served.forecast(table)
    assert among_many.unseen[:3].tolist() == [0, 2, 0]
    for at in range(3):
        row = table[at : at + 1]
        for form in (row, row.astype(object), pa.Table.from_pandas(row)):
            alone = served.forecast(form)
            assert (alone.r[0], alone.unseen[0]) == (among_many.r[at], among_many.unseen[at])
            assert alone.median[0] == pytest.approx(among_many.median[at])
    with pytest.raises(InputError, match=r"'real 2' holds 'inf' in row 2"):
        served.forecast(table[:2].assign(**{"real 2": [0, np.inf]}))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["far", "rare"])
def test_far_targets_and_rare_outcomes_are_exported(tmp_path, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    random, table = machines(2000)
    far = np.where(random.random(2000) < 0.1, 1e6, table["hours"]) * random.lognormal(0, 0.1, 2000)
    fitted(table[["hours"]].assign(y=far if kind == "far" else 1 * (np.arange(2000) < 8)), tmp_path / "run")
    graph = lightning_ccf.export(tmp_path / "run", out=tmp_path / "out")[1]
    given = {"numbers": table[["hours"]][:50].to_numpy(), "codes": np.zeros((50, 0), np.int64)}
    answers = np.transpose(onnxruntime.InferenceSession(graph).run(None, given))
    expected = forecast(tmp_path / "run", input=table[:50]).filter(
        ["median", "lower", "upper", "probability", "mean"]
    )
    np.testing.assert_allclose(answers, expected, rtol=1e-5)
