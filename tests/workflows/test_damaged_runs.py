"""Each file of a run is cut short in turn. The message names it, and its advice gives back the same run."""

import shutil
from pathlib import Path

import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.damage import damaged_files
from lightning_ccf.store.formats import MODEL
from tests.released.curves import HERE
from tests.released.samples import FINISHED, HALF_DONE, resume

_LOG = [
    "recommender",
    "data.path=inputs/log.csv",
    "data.positive_from=4",
    "backbone.dim=4",
    "train.max_epochs=2",
]
_TABLE = [
    "forecaster",
    "data.path=inputs/table.csv",
    "data.target=y",
    "data.ignore=stars",
    "forecaster.width=4",
    "forecaster.members=1",
    "train.max_epochs=2",
]
# Trials need no more than the plainest model.
_PLAIN = [*_LOG, "ranker.signals=false", "train.catch_up_epochs=0", "evaluation.probe_users=0"]
COMMANDS = {
    "recommender": [
        "train",
        *_LOG,
        "constraint.name=discrete",
        "train.catch_up_epochs=1",
        "data.item_features=inputs/items.csv",
    ],
    "forecaster": ["train", *_TABLE, "train.checkpoint_epochs=1"],
    "search": ["tune", *_PLAIN, "tune.trials=3"],
    "comparison": ["compare", *_PLAIN, "compare.trials=2", "compare.seeds=2", "compare.arms=base"],
}
SERVING = {
    "recommender": ["recommend", "run", "--user", "u1"],
    "forecaster": ["forecast", "run", "--input", "inputs/table.csv"],
    "search": ["recommend", "run", "--user", "u1"],
    "comparison": ["recommend", "run/runs/base/seed-0", "--user", "u1"],
}
# `make test` cuts one file of each way of mending; ALL=1 cuts every file.
A_FEW = {
    "recommender": ("model/weights.safetensors", "metrics.json", "identity.json", "prepared/items.parquet"),
    "forecaster": ("config.yaml", "checkpoints/base/result.json", "prepared/manifest.json"),
    "search": ("trials/002/trial.json", "stages/base-*/best.safetensors"),
}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(HERE / "inputs", "inputs")


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 5])


def check_mending(name, patterns, lccf):
    command = [*COMMANDS[name], "--out", "run"]
    first, served = lccf(*command), lccf(*SERVING[name])
    assert first.status == served.status == 0, first.err + served.err
    shutil.copytree("run", "whole")
    files = sorted(
        file for each in patterns for file in Path("run").glob(each) if file.is_file() and file.stat().st_size
    )
    assert len(files) >= len(patterns)
    for file in files:
        shutil.rmtree("run")
        shutil.copytree("whole", "run")
        cut(file)
        damaged = file.read_bytes()
        outcome = lccf(*SERVING[name])
        if outcome.out != served.out:
            assert outcome.status == 2 and file.name in outcome.err, f"{file}: {outcome.err}"
            assert "repeat the command" in outcome.err.lower(), f"{file}: {outcome.err}"
        again = lccf(*command)
        assert again.status == 0 and f"{file} is damaged" in again.err, f"{file}: {again.err}"
        assert not file.exists() or file.read_bytes() != damaged, file
        assert lccf(*SERVING[name]).out == served.out, file
        # A search that lost a trial's record no longer knows how many epochs it took.
        assert again.out == first.out or file.name == "trial.json", file


@pytest.mark.parametrize("name", A_FEW)
def test_a_damaged_file_is_named_and_made_again(name, inputs, lccf):
    check_mending(name, A_FEW[name], lccf)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", COMMANDS)
def test_every_damaged_file_is_named_and_made_again(name, inputs, lccf):
    check_mending(name, ["**/*"], lccf)


def test_a_model_is_rebuilt_without_training_and_without_the_raw_data(inputs, lccf):
    lccf(*COMMANDS["recommender"], "--out", "run")
    weights = Path("run/model/weights.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    shutil.rmtree("inputs")
    assert "lccf train RUN/config.yaml --out RUN" in lccf(*SERVING["recommender"]).err
    again = lccf("train", "run/config.yaml", "--out", "run")
    assert (again.status, "epoch" in again.err, weights.read_bytes()) == (0, False, whole)


def test_a_run_without_its_checkpoints_is_not_trained_anew_for_a_report(inputs, lccf):
    command = [*COMMANDS["forecaster"], "--out", "run"]
    first = lccf(*command)
    shutil.rmtree("run/checkpoints")
    cut(Path("run/report.html"))
    again = lccf(*command)
    assert again.out == first.out and "remove metrics.json" in again.err and "epoch" not in again.err
    Path("run/metrics.json").unlink()
    assert lccf(*command).out == first.out
    assert Path("run/report.html").read_text().endswith("</html>")


def test_another_command_cannot_take_over_a_run_whose_identity_is_damaged(inputs, lccf):
    command = [*COMMANDS["forecaster"], "--out", "run"]
    lccf(*command)
    cut(Path("run/identity.json"))
    assert "forecaster.width: was 4, now 5" in lccf(*command, "forecaster.width=5").err
    assert "task: was 'forecaster'" in lccf("tune", *command[1:]).err
    Path("other.csv").write_text(Path("inputs/table.csv").read_text().replace("Ely", "Ayr"))
    assert "the data's content" in lccf(*command, "data.path=other.csv").err
    cut(Path("run/config.yaml"))
    assert "both damaged" in lccf(*command).err
    assert "config.yaml is damaged" in lccf("train", "run/config.yaml", "--out", "run").err


def test_a_prepared_data_set_is_mended_and_the_users_files_stay(inputs, lccf):
    command = ["prepare", *_LOG, "--out", "data"]
    lccf(*command)
    Path("data/notes.txt").write_text("mine")
    for file in map(Path, ("data/manifest.json", "data/shards/events-00000.parquet")):
        whole = file.read_bytes()
        file.write_bytes(whole[:5])
        outcome = lccf("train", *_LOG, "data.path=data", "--out", "run")
        assert file.name in outcome.err and "lccf prepare" in outcome.err
        assert f"{file} is damaged" in lccf(*command).err
        assert file.stat().st_size >= len(whole)
    assert Path("data/notes.txt").read_text() == "mine"


def test_a_file_of_any_kind_in_a_model_is_covered(tmp_path):
    (tmp_path / "index").mkdir()
    (tmp_path / "index/graph.bin").write_bytes(b"12345678")
    folder = Location.of(tmp_path)
    MODEL.write_manifest(folder, {})
    assert damaged_files(folder, MODEL) == []
    cut(tmp_path / "index/graph.bin")
    assert damaged_files(folder, MODEL) == [folder / "index/graph.bin"]
    with pytest.raises(InputError, match=r"index/graph\.bin is missing, cut short"):
        lightning_ccf.load(tmp_path)


def test_runs_of_0_1_0_are_mended_too(released):
    before = lightning_ccf.recommend("gru4rec", users=["u1"])
    cut(Path("gru4rec/model/items.parquet"))
    cut(Path("gru4rec/identity.json"))
    Path("gru4rec/prepared/shards/users-00000.parquet").unlink()
    for _ in range(2):
        lightning_ccf.train(*FINISHED["gru4rec"], out="gru4rec")
    assert lightning_ccf.recommend("gru4rec", users=["u1"]).equals(before)
    name = next(iter(HALF_DONE))
    cut(Path(name, "prepared/items.parquet"))
    assert resume(name).attrs["resumed_from_step"] == released[name]["attrs"]["resumed_from_step"]


def test_a_refused_frame_does_not_replace_the_one_that_the_run_stored(inputs):
    import pandas as pd

    table, settings = pd.read_csv("inputs/table.csv"), _TABLE[2:]
    first = lightning_ccf.train("forecaster", settings, data=table, out="run")
    with pytest.raises(InputError, match="the data's content"):
        lightning_ccf.train("forecaster", settings, data=table[:300], out="run")
    assert lightning_ccf.train("run/config.yaml", out="run").equals(first)
    assert lightning_ccf.train("forecaster", settings, data=table, out="run").equals(first)
