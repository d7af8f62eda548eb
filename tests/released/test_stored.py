"""What 0.1.0 stored opens, answers as it did, and resumes to the same result."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.artifacts.tensor_file import read_tensors, write_tensors
from lightning_ccf.core import compatibility
from lightning_ccf.core.storage import Location
from tests.released.samples import (
    FINISHED,
    HALF_DONE,
    PREPARE,
    SIMULATE,
    answers,
    as_json,
    other_outputs,
    resume,
    truth,
)

# Scores count ranks, which another CPU's rounding can swap; see test_curves.py.
_SCORES = {"rel": 0.01, "abs": 0.02}
_VALUES = {"rel": 1e-4, "abs": 1e-4}


def assert_table_holds(now, then, tolerance):
    """Columns, and rows for further metrics, may have been added since."""
    assert [name for name in then if name not in now] == []
    rows = slice(None)
    if "metric" in then:
        names = [name for name in ("metric", "arm") if name in then]
        keys = list(zip(*(now[name] for name in names), strict=True))
        rows = [keys.index(key) for key in zip(*(then[name] for name in names), strict=True)]
    for name, values in then.items():
        if values is not None:
            found = now[name][rows] if isinstance(rows, slice) else [now[name][row] for row in rows]
            close = [pytest.approx(each, **tolerance) if isinstance(each, float) else each for each in values]
            assert found == close, name


def assert_same_answers(run, released):
    # The q columns of recommendations were randomized, and are plain.
    released["ratings"]["lists"] |= {"q0.05": None, "q0.95": None}
    for question, table in answers(run).items():
        assert_table_holds(table, released[run][question], _SCORES if question == "scores" else _VALUES)


def assert_resumes(name, released):
    table, then = resume(name), released[name]
    assert then["attrs"].keys() <= table.attrs.keys()
    now = as_json(table)
    # A verdict on 25 users, and a probability from resampling them, are too coarse to compare.
    coarse = dict.fromkeys({"verdict", "p_value", "low", "high"} & then["table"].keys())
    assert_table_holds(now, then["table"] | coarse, _SCORES)
    assert table.attrs.get("resumed_from_step") == then["attrs"].get("resumed_from_step")
    for stage, result in then["stages"].items():
        curve = json.loads(Path(name, "checkpoints", stage, "result.json").read_text())["curve"]
        for new, old in zip(curve, result["curve"], strict=True):
            losses = {
                key: old[key] for key in old if key.endswith(("loss", "nll", "paic", "penalty", "step"))
            }
            assert {key: new[key] for key in losses} == pytest.approx(
                losses, rel=2e-3 if "dial" in name else 1e-4
            )


@pytest.mark.parametrize("run", FINISHED)
def test_a_saved_model_answers_as_it_did(run, released):
    assert_same_answers(run, released)


@pytest.mark.parametrize("name", HALF_DONE)
def test_the_same_command_resumes_to_the_same_result(name, released):
    shelved = set(Path(name).glob("stages/*"))
    assert_resumes(name, released)
    # Each of these has stopped with all its base models trained, and must find them again.
    assert {folder for folder in Path(name).glob("stages/base-*") if "forecaster" not in name} <= shelved


def test_the_same_command_prints_a_finished_runs_results(released):
    for run, command in FINISHED.items():
        stored = json.loads(Path(run, "metrics.json").read_text())
        assert lightning_ccf.train(*command, out=run).attrs == stored
        assert lightning_ccf.train(f"{run}/config.yaml", out=run).attrs == stored
    assert lightning_ccf.prepare(*PREPARE, out="prepared") == str(Path("prepared").absolute())


@pytest.mark.parametrize("run", ["sasrec", "paic"])
def test_a_runs_config_trains_the_same_model_again(run, released):
    lightning_ccf.train(f"{run}/config.yaml", ["forecaster.refit=false"] * (run == "paic"), out="again")
    Path(run).rename("before")
    Path("again").rename(run)
    assert_same_answers(run, released)


def test_prepared_data_serves_a_new_run_under_todays_defaults(released):
    table = lightning_ccf.train("recommender", {"data.path": "prepared", "train.max_epochs": 1}, out="new")
    assert table.attrs["test_rows"] == json.loads(Path("mf/metrics.json").read_text())["test_rows"]


def test_a_key_that_0_1_0_lacked_is_never_ignored(released, monkeypatch):
    """As if `data.time_zone` were newer than the stored files."""
    for file in map(Path, ("gru4rec/identity.json", "prepared/manifest.json")):
        file.write_text(re.sub(r'"(data\.)?time_zone": "UTC",', "", file.read_text()))
    newer = compatibility.newer_keys("recommender") | {"data.time_zone": "UTC"}
    monkeypatch.setattr(compatibility, "newer_keys", lambda task: newer)
    preset, overrides = FINISHED["gru4rec"]
    lightning_ccf.train(preset, overrides, out="gru4rec")
    paris, message = {"data.time_zone": "Europe/Paris"}, "data.time_zone: was 'UTC', now 'Europe/Paris'"
    with pytest.raises(InputError, match=message):
        lightning_ccf.train(preset, overrides | paris, out="gru4rec")
    with pytest.raises(InputError, match=message):
        lightning_ccf.train(preset, {"data.path": "prepared"} | paris, out="new")


def test_every_output_column_is_still_there(released):
    for output, names in other_outputs().items():
        assert [name for name in released["outputs"][output] if name not in names] == [], output


def test_a_simulation_keeps_its_truth_and_the_same_call_makes_the_same_log(released):
    assert truth() == pytest.approx(released["truth"], rel=1e-5)
    lightning_ccf.simulate(**SIMULATE | {"out": "again"})
    then, now = (pd.read_parquet(f"{folder}/log") for folder in ("simulated", "again"))
    pd.testing.assert_frame_equal(now[then.columns], then)


def rename_a_tensor(file, prefix=""):
    tensors, note = read_tensors(Location.of(file))
    name = min(name for name in tensors if name.startswith(prefix))
    tensors[f"{name}_renamed"] = tensors.pop(name)
    write_tensors(Location.of(file), tensors, note)


def rename_a_key(file, key):
    Path(file).write_text(Path(file).read_text().replace(f'"{key}"', f'"{key}_renamed"'))


@pytest.mark.parametrize(
    ("run", "breaking"),
    [
        ("mf", lambda: rename_a_tensor("mf/model/weights.safetensors")),
        ("mf", lambda: rename_a_key("mf/model/manifest.json", "max_history")),
        ("mf", lambda: rename_a_key("prepared/manifest.json", "shards")),
        ("dial", lambda: rename_a_tensor("dial/model/weights.safetensors", "recalibration")),
        (
            "first-stage",
            lambda: rename_a_tensor(max(Path("first-stage/checkpoints/base").iterdir()), "optim"),
        ),
    ],
    ids=["a weight", "a config key", "a manifest key", "the knots", "the optimiser's state"],
)
def test_these_checks_fail_when_a_stored_name_and_the_code_differ(run, breaking, released):
    breaking()
    with pytest.raises((InputError, KeyError, AssertionError)):
        (assert_same_answers if run in FINISHED else assert_resumes)(run, released)
