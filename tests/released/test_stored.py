"""What 0.1.0 stored opens, answers as it did, and resumes."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.storage import Location
from lightning_ccf.store.migrations import configs
from lightning_ccf.store.tensor_file import read_tensors, write_tensors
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


REMOVED_METRICS = ("planted@10", "snips_like_rate@10", "snips_recall@10", "tail_recall@10")


def assert_table_holds(now, then, tolerance):
    """Columns, and rows for further metrics, may have been added since."""
    assert [name for name in then if name not in now] == []
    rows = slice(None)
    if "metric" in then:
        kept = [row for row, metric in enumerate(then["metric"]) if metric not in REMOVED_METRICS]
        then = {name: values and [values[row] for row in kept] for name, values in then.items()}
        names = [name for name in ("metric", "arm") if name in then]
        keys = list(zip(*(now[name] for name in names), strict=True))
        rows = [keys.index(key) for key in zip(*(then[name] for name in names), strict=True)]
    for name, values in then.items():
        if values is not None:
            found = now[name][rows] if isinstance(rows, slice) else [now[name][row] for row in rows]
            close = [pytest.approx(each, **tolerance) if isinstance(each, float) else each for each in values]
            assert found == close, name


def assert_same_answers(run, released):
    # These came from the randomized forecast, and are plain.
    released["ratings"]["lists"] |= dict.fromkeys(["q0.05", "q0.95", "like_probability"])
    # A recalibration was scored on the rows that fitted it.
    released["dial"]["scores"]["validation"] = None
    for question, table in answers(run).items():
        assert_table_holds(table, released[run][question], _SCORES if question == "scores" else _VALUES)


def assert_resumes(name, released):
    """The epochs that were stored stay, and training goes on from the stored step and weights."""
    table, then = resume(name), released[name]
    assert then["attrs"].keys() <= table.attrs.keys()
    assert then["table"].keys() <= as_json(table).keys()
    assert table.attrs.get("resumed_from_step") == then["attrs"].get("resumed_from_step")
    for stage, result in then["stages"].items():
        curve = json.loads(Path(name, "checkpoints", stage, "result.json").read_text())["curve"]
        for new, old in zip(curve, result["curve"], strict=True):
            losses = {key: old[key] for key in old if key.endswith(("loss", "nll", "paic", "step"))}
            # A recommender's batches are now cut elsewhere.
            assert {key: new[key] for key in losses} == pytest.approx(losses, rel=0.01)


@pytest.mark.parametrize("run", FINISHED)
def test_a_saved_model_answers_as_it_did(run, released):
    assert_same_answers(run, released)


@pytest.mark.parametrize("name", HALF_DONE)
def test_the_same_command_resumes(name, released):
    assert_resumes(name, released)


def test_the_same_command_prints_a_finished_runs_results(released):
    for run, command in FINISHED.items():
        stored = json.loads(Path(run, "metrics.json").read_text())
        assert lightning_ccf.train(*command, out=run).attrs == stored
        assert lightning_ccf.train(f"{run}/config.yaml", out=run).attrs == stored
    assert lightning_ccf.prepare(*PREPARE, out="prepared") == str(Path("prepared").absolute())


def test_a_runs_config_trains_the_same_model_again(released):
    lightning_ccf.train("paic/config.yaml", ["forecaster.refit=false"], out="again")
    Path("paic").rename("before")
    Path("again").rename("paic")
    assert_same_answers("paic", released)


@pytest.mark.parametrize(
    ("run", "key", "today"), [("ncr", "backbone.name", "ncr"), ("dial", "forecaster.network", None)]
)
def test_a_new_run_from_an_old_config_gets_todays_network(run, key, today, released):
    lightning_ccf.train(f"{run}/config.yaml", out="again")
    stored = flatten(yaml.safe_load(Path("again/config.yaml").read_text()))
    assert (stored.get(key), stored["version"], stored["train.max_epochs"]) == (today, 3, 2)


def test_prepared_data_serves_a_new_run_under_todays_defaults(released):
    table = lightning_ccf.train("recommender", {"data.path": "prepared", "train.max_epochs": 1}, out="new")
    assert table.attrs["test_rows"] == json.loads(Path("mf/metrics.json").read_text())["test_rows"]


def test_a_key_that_the_release_lacked_is_never_ignored(released):
    preset, overrides = FINISHED["gru4rec"]
    newer, message = {"data.check_times": False}, "data.check_times: was True, now False"
    with pytest.raises(InputError, match=message):
        lightning_ccf.train(preset, overrides | newer, out="gru4rec")
    with pytest.raises(InputError, match=message):
        lightning_ccf.train(preset, {"data.path": "prepared"} | newer, out="new")


def test_another_command_does_not_take_an_old_run_for_its_own(released):
    preset, overrides = FINISHED["gru4rec"]
    for other in ((preset, overrides | {"backbone.dim": 6}), ("ml-100k", overrides), FINISHED["dial"]):
        with pytest.raises(InputError, match="holds a different run"):
            lightning_ccf.train(*other, out="gru4rec")


def test_a_retired_backbone_gives_no_warm_start(released):
    with pytest.raises(InputError, match=r"is retired.*lccf update"):
        lightning_ccf.train("mf/config.yaml", {"train.warm_start": "mf"}, out="new")


def test_an_old_run_with_item_features_is_updated(released):
    log = pd.read_csv("inputs/log.csv")
    day = log[-60:].assign(time=log["time"].max() + 60)
    table = lightning_ccf.update("mf", {"data.item_features": "inputs/items.csv"}, data=day, out="next")
    assert list(table.attrs["stages"]) == ["with-held-out", "with-new-events"]
    assert lightning_ccf.load("next").saved.catalogue.events.sum() == len(log) + len(day)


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


@pytest.mark.parametrize(
    ("run", "name", "broken"),
    [
        ("mf", "retired_choices", lambda stored: {}),
        ("dial", "retired_choices", lambda stored: {}),
        ("dial", "_AS_VERSION_1", {}),
        ("mf", "_REMOVED", set()),
        ("first-stage", "_AS_VERSION_1", {}),
    ],
)
def test_these_checks_fail_when_a_migration_is_broken(run, name, broken, released, monkeypatch):
    monkeypatch.setattr(configs, name, broken)
    with pytest.raises((InputError, RuntimeError, AssertionError)):
        (assert_same_answers if run in FINISHED else assert_resumes)(run, released)
