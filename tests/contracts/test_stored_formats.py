"""What a released version stored must open in every later one."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.serving.index import INDEX
from lightning_ccf.store.formats import CHECKPOINT, MODEL, PREPARED
from lightning_ccf.store.tensor_file import read_tensors, write_tensors
from tests.make_samples import SAMPLES, answers, indexed_answers
from tests.released.test_stored import REMOVED_METRICS

RUNS = sorted(SAMPLES.glob("v*/*"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def expected(run):
    return json.loads((run / "expected.json").read_text())


def resume(run):
    """Take the run back to its last stage's checkpoint, and train on."""
    prepared = shutil.move(run / "prepared", run.parent / "prepared")
    shutil.rmtree(run / "model")
    (newest_checkpoint(run).parent / "result.json").unlink()
    return lightning_ccf.train(run / "config.yaml", {"data.path": prepared}, out=run)


def newest_checkpoint(run):
    return max(run.glob("checkpoints/*/step-*"))


def test_the_current_versions_have_samples():
    newest = max(each.version for each in (CHECKPOINT, MODEL, PREPARED))
    assert {path.name for path in (SAMPLES / f"v{newest}").iterdir()} == {"forecaster", "recommender"}


def test_a_model_gives_the_answers_that_it_gave(run):
    now, then = answers(run), expected(run)["answers"]
    places = [now["columns"].index(name) for name in then["columns"]]
    for new, old in zip(now["data"], then["data"], strict=True):
        assert [new[place] for place in places] == pytest.approx(old, abs=1e-4)


@pytest.mark.parametrize("version", range(1, INDEX.version + 1))
def test_an_index_gives_the_list_that_it_gave(version):
    sample = SAMPLES / f"index-v{version}"
    assert indexed_answers(sample) == expected(sample)


def test_prepared_data_gives_the_scores_that_it_gave(run):
    now, then = lightning_ccf.evaluate(run).attrs, expected(run)
    assert now["test_rows"] == then["test_rows"]
    scores = {name: value for name, value in then["test"].items() if name not in REMOVED_METRICS}
    assert {name: now["test"][name] for name in scores} == pytest.approx(scores, abs=0.01)


def test_a_run_is_promoted_and_then_answers_alike(run, tmp_path):
    assert answers(lightning_ccf.promote(run, to=tmp_path / "live")) == answers(run)


def test_a_config_and_a_checkpoint_resume(run):
    then, now = expected(run), resume(run).attrs
    assert now["resumed_from_step"] > 0
    assert now["test_rows"] == then["test_rows"]


@pytest.mark.parametrize("folder", ["model", "prepared"])
@pytest.mark.parametrize(
    ("content", "message"), [({"version": 99}, "Upgrade"), ({"version": None}, "damaged")]
)
def test_a_newer_or_unversioned_manifest_is_refused(run, folder, content, message):
    manifest = run / folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | content))
    with pytest.raises(lightning_ccf.InputError, match=message):
        lightning_ccf.evaluate(run)


def test_a_newer_checkpoint_is_refused(run):
    file = Location.of(newest_checkpoint(run))
    tensors, note = read_tensors(file)
    write_tensors(file, tensors, note | {"version": 99})
    with pytest.raises(lightning_ccf.InputError, match="version 99"):
        resume(run)


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.mark.parametrize("damage", ["cut", "flipped", "pickled"])
def test_damaged_weights_are_refused_and_run_no_code(run, damage):
    weights = run / "model/weights.safetensors"
    content = weights.read_bytes()
    flipped = content[:-1] + bytes([content[-1] ^ 1])
    weights.write_bytes(
        {"cut": content[:-9], "flipped": flipped, "pickled": pickle.dumps(Trap(run / "ran"))}[damage]
    )
    with pytest.raises(lightning_ccf.InputError, match="damaged"):
        lightning_ccf.load(run)
    assert not (run / "ran").exists()
