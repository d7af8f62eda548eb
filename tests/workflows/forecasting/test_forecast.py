import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lightning_ccf
from lightning_ccf import InputError, forecast
from tests.forecasters import fitted, mixed_table

ROWS = mixed_table(600, seed=1).drop(columns=["y", "sex"])
COLUMNS = ["median", "lower", "upper", "mean", "q0.05", "q0.5", "q0.95", "r", "unseen"]


def test_a_run_has_its_metrics_and_report(forecaster_run):
    metrics = json.loads((forecaster_run / "metrics.json").read_text())
    assert (
        {"nll", "interval_width", "worst_group@0.2"} <= metrics["validation"].keys() == metrics["test"].keys()
    )
    assert metrics["test"]["worst_group@0.2"] < 0.3 < metrics["baselines"]["unrandomized"]["worst_group@0.2"]
    assert "sex: f" in (forecaster_run / "report.html").read_text()
    assert lightning_ccf.evaluate(forecaster_run).attrs["test"] == metrics["test"]


def test_the_command_prints_what_python_computes(lccf, forecaster_run, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    result = lccf("forecast", forecaster_run, "--input", tmp_path / "rows.csv", "--randomized")
    printed, own = pd.read_csv(io.StringIO(result.out)), lightning_ccf.load(forecaster_run).forecast(ROWS)
    assert list(printed) == ["id", *COLUMNS]
    assert list(printed["id"]) == list(ROWS["id"])
    np.testing.assert_allclose(
        printed[COLUMNS].T,
        [
            own.median,
            *own.plain().quantile([[0.05], [0.95]]),
            own.mean,
            *own.quantile([[0.05], [0.5], [0.95]]),
            own.r,
            own.unseen,
        ],
    )
    assert stats.kstest(printed["r"], "uniform").pvalue > 0.01


@pytest.mark.parametrize("name", ["dial", "paic"])
def test_a_row_gets_one_answer_in_any_batch_order_or_copy_of_the_model(tmp_path, name):
    settings = {"forecaster.name": name, "data.hidden": "sex", "forecaster.recalibration": "global"}
    forecaster = fitted(mixed_table(), tmp_path / "run", settings).forecaster
    shutil.move(tmp_path / "run" / "model", tmp_path / "copy")
    for rows in (ROWS, ROWS.drop(columns="id")):
        whole = forecaster.forecast(rows)
        backwards = forecast(tmp_path / "copy", input=rows[::-1], randomized=True)[::-1]
        np.testing.assert_allclose(backwards["q0.95"], whole.quantile(0.95), rtol=1e-10)
        for start, stop in ((5, 6), (100, 133)):
            piece = forecaster.forecast(rows[start:stop])
            np.testing.assert_allclose(piece.sample(2), whole.sample(2)[:, start:stop], rtol=1e-10)
    assert len(forecaster.forecast(ROWS[:0]).median) == 0


def test_quantiles_are_plain_unless_the_command_asks_for_the_dial(forecaster_run):
    plain = forecast(forecaster_run, input=ROWS)
    assert "r" not in plain
    np.testing.assert_allclose(plain[["q0.05", "q0.5", "q0.95"]], plain[["lower", "median", "upper"]])
    for key in ("forecaster.a=0.4", "forecaster.worst_group=0.2"):
        drawn = forecast(forecaster_run, [key], input=ROWS)
        assert "r" in drawn
        assert (drawn["q0.95"] - drawn["q0.05"] > plain["upper"] - plain["lower"]).mean() > 0.9


def test_the_median_does_not_depend_on_r_or_a(forecaster_run):
    first = forecast(forecaster_run, input=ROWS, randomized=True)
    renamed = forecast(forecaster_run, input=ROWS.assign(id=ROWS["id"] + "x"), randomized=True)
    plain = forecast(forecaster_run, ["forecaster.a=1"], input=ROWS)
    assert (first["q0.5"] != renamed["q0.5"]).all()
    np.testing.assert_allclose([renamed["median"], plain["q0.5"]], [first["median"]] * 2)


def test_files_and_folders_hold_the_same_rows_in_order(forecaster_run, tmp_path):
    rows = ROWS.drop(columns="id")
    (tmp_path / "in").mkdir()
    rows[:250].to_csv(tmp_path / "in" / "a.csv", index=False)
    rows[250:].to_parquet(tmp_path / "in" / "b.parquet")
    expected = forecast(forecaster_run, input=rows, quantiles=[0.9, 0.1])
    assert list(expected) == ["row", "median", "lower", "upper", "mean", "q0.1", "q0.9", "unseen"]
    assert list(expected["row"]) == list(range(1, 601))
    for name, read in (("f.csv", pd.read_csv), ("f.parquet", pd.read_parquet), ("parts", pd.read_parquet)):
        written = forecast(forecaster_run, input=tmp_path / "in", quantiles=[0.1, 0.9], out=tmp_path / name)
        pd.testing.assert_frame_equal(read(written), expected)
    with pytest.raises(InputError, match="holds other files"):
        forecast(forecaster_run, input=rows, out=tmp_path / "in")
    with pytest.raises(InputError, match="is the input"):
        forecast(forecaster_run, input=tmp_path / "in" / "a.csv", out=tmp_path / "in" / "a.csv")


def test_an_unseen_category_and_a_known_kind_of_gap_work(forecaster_run):
    seen = forecast(forecaster_run, input=ROWS)
    strange = forecast(forecaster_run, input=ROWS.assign(town=["Bath", None] * 300, age=np.nan))
    assert np.isfinite(strange.drop(columns="id")).all(axis=None)
    assert (strange["median"] - seen["median"]).abs().max() < 2


@pytest.mark.parametrize(
    ("rows", "extra", "words"),
    [
        (ROWS.drop(columns="size"), [], ["'size' is needed"]),
        (
            ROWS.assign(size=ROWS["size"].mask(ROWS.index == 7)),
            [],
            ["'size' is missing in row 9", "fill_missing"],
        ),
        (ROWS.assign(age="old"), [], ["'age' holds 'old' in row 2"]),
        (ROWS[:0], [], ["no rows"]),
        (ROWS, ["forecaster.width=3"], ["settled in training"]),
        (ROWS, ["--quantiles", "0,0.5"], ["between 0 and 1"]),
        (ROWS, ["data.id=town"], ["reads as a feature"]),
    ],
)
def test_bad_rows_are_told_and_nothing_is_written(lccf, forecaster_run, tmp_path, rows, extra, words):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    result = lccf(
        "forecast", forecaster_run, "--input", tmp_path / "rows.csv", "--out", tmp_path / "f.csv", *extra
    )
    assert result.status == 2
    assert all(word in result.err for word in words), result.err
    assert not (tmp_path / "f.csv").exists()


def test_a_new_gap_is_filled_on_request(forecaster_run):
    filled = forecast(forecaster_run, ["data.fill_missing=true"], input=ROWS.assign(size=np.nan))
    middle = forecast(forecaster_run, input=ROWS.assign(size=0.0))
    np.testing.assert_allclose(filled["median"], middle["median"], atol=0.3)


def test_the_dial_is_applied_to_another_models_forecasts():
    given = pd.DataFrame({"id": ["a", "b"], "mean": [1.0, 5.0], "std": [2.0, 0.5]})
    result = forecast(predictions=given, overrides=["forecaster.a=0.6"])
    z = (result["q0.95"] - given["mean"]) / given["std"]
    np.testing.assert_allclose(stats.norm.cdf(0.6 * z + 0.8 * stats.norm.ppf(result["r"])), 0.95)
    with pytest.raises(InputError, match="randomized already"):
        forecast(predictions=result, overrides=["forecaster.a=0.6"])


def test_a_damaged_model_is_told(forecaster_run, tmp_path):
    model = shutil.copytree(forecaster_run / "model", tmp_path / "model")
    manifest = json.loads((model / "manifest.json").read_text())
    manifest["config"]["forecaster"]["width"] += 1
    (model / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        lightning_ccf.load(model)


def test_serving_imports_no_training_library(forecaster_run):
    script = (
        "import sys, lightning_ccf\n"
        "rows = {'size': [1.0], 'age': [30], 'town': ['Ely']}\n"
        "print(lightning_ccf.load(sys.argv[1]).forecast(rows).median.shape, end=' ')\n"
        "print({'ray', 'pytorch_lightning', 'torchmetrics', 'sklearn'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, forecaster_run], text=True) == "(1,) set()\n"
    )


def test_an_id_is_found_in_any_case_and_as_an_index_and_the_decimal_mark_is_kept(tmp_path):
    table = mixed_table(300).drop(columns="id").rename_axis("home").reset_index()
    fitted(table, tmp_path, {"data.id": "home", "data.decimal": ","})
    rows = pd.DataFrame({"home": [4, 5, 6], "size": 1000.0, "age": 30, "town": "Ely", "sex": "f"})
    (tmp_path / "rows.csv").write_text("HOME;size;age;town;sex\n4;1.000;30;Ely;f\nTotal;1.000;;;\n")
    wanted = forecast(tmp_path, input=rows, randomized=True)
    pd.testing.assert_frame_equal(
        forecast(tmp_path, input=tmp_path / "rows.csv", randomized=True), wanted[:1]
    )
    np.testing.assert_array_equal(
        lightning_ccf.load(tmp_path).forecast(rows.set_index("home")).r, wanted["r"]
    )


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_an_empty_row_cannot_shift_the_numbers_of_later_ones(suffix, forecaster_run, tmp_path):
    file, rows = tmp_path / f"rows.{suffix}", ROWS[:3].drop(columns="id")
    save = pd.DataFrame.to_csv if suffix == "csv" else pd.DataFrame.to_excel
    save(rows.reindex([0, 1, 2, 9]), file, index=False)
    assert list(forecast(forecaster_run, input=file)["row"]) == [1, 2, 3]
    save(rows.reindex([0, 9, 1, 2]), file, index=False)
    with pytest.raises(InputError, match=r"Line 3 .* only empty cells"):
        forecast(forecaster_run, input=file)


def test_a_test_file_is_held_to_the_limit_on_bad_rows_by_itself(tmp_path):
    (tmp_path / "test.csv").write_text(mixed_table(20, seed=1).to_csv(index=False) + "1,2\n" * 5)
    with pytest.raises(InputError, match=r"20\.0% of the rows of .*test\.csv"):
        fitted(mixed_table(), tmp_path / "run", {"data.test_path": tmp_path / "test.csv"})


@pytest.mark.parametrize("name", ["", "empty.csv"])
def test_an_empty_input_is_not_blamed_on_data_path(lccf, forecaster_run, tmp_path, name):
    (tmp_path / "empty.csv").touch()
    outcome = lccf("forecast", forecaster_run, "--input", name and tmp_path / name)
    assert outcome.status == 2 and "is empty" in outcome.err and "data.path" not in outcome.err
