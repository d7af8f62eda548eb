"""What 0.2.0 stored opens, answers as it did, and resumes."""

import json
from pathlib import Path

import pandas as pd
import pytest

import lightning_ccf
from tests.released.samples_0_2_0 import ARCHIVE, FINISHED, HALF_DONE, answers, exported_items, give_command
from tests.released.test_stored import _SCORES, _VALUES, assert_table_holds


@pytest.fixture
def then(unpacked):
    return unpacked(ARCHIVE)


@pytest.mark.parametrize("run", FINISHED)
def test_a_saved_model_answers_as_it_did(run, then):
    # The q columns were randomized, which now has to be asked for.
    for question, table in answers(run, randomized=True).items():
        assert_table_holds(table, then[run][question], _SCORES if question == "scores" else _VALUES)


def test_an_export_is_as_it_was(then):
    lightning_ccf.export("shop", out="again", onnx=False)
    assert_table_holds(exported_items("again"), then["exported"], _VALUES)
    assert json.loads(Path("again/ranker.json").read_text()) == json.loads(
        Path("exported/ranker.json").read_text()
    )


@pytest.mark.parametrize("run", [run for run in FINISHED if run != "repaired"])
def test_the_same_command_prints_a_finished_runs_results(run, then):
    assert give_command(run).attrs == json.loads(Path(run, "metrics.json").read_text())


@pytest.mark.parametrize("run", HALF_DONE)
def test_the_same_command_resumes(run, then, monkeypatch):
    # So small a network adds nothing to the ranker, and its later stages would be skipped.
    for module in ("stages", "network.catch_up"):
        monkeypatch.setattr(f"lightning_ccf.recommender.{module}.adds", lambda scores: True)
    # These stages of `auto` are gone, and their steps no longer count.
    curves = {stage: curve for stage, curve in then[run]["curves"].items() if stage not in ("mild", "strong")}
    gone = (json.loads(file.read_text())["steps"] for file in Path(run).glob("checkpoints/[ms]*/result.json"))
    step = then[run]["resumed_from_step"] and then[run]["resumed_from_step"] - sum(gone)
    assert give_command(run).attrs.get("resumed_from_step") == step
    for stage, curve in curves.items():
        now = json.loads(Path(run, "checkpoints", stage, "result.json").read_text())["curve"]
        for new, old in zip(now, curve, strict=True):
            losses = {key: value for key, value in old.items() if key.endswith(("loss", "nll", "step"))}
            assert {key: new[key] for key in losses} == pytest.approx(losses, rel=2e-3)
    assert lightning_ccf.load(run)


def test_an_updated_run_is_updated_again_and_knows_its_last_delivery(then):
    day = pd.read_csv("inputs/day.csv")
    lightning_ccf.update("shop-2", data=pd.concat([day, day.assign(time=day["time"] + 10**6)]), out="next")
    manifest = json.loads(Path("next/prepared/manifest.json").read_text())
    assert (manifest["rows"], manifest["rejected"]) == (720 + 2 * len(day), {"given twice": len(day)})


def test_a_command_with_another_value_is_another_run(then):
    with pytest.raises(lightning_ccf.InputError, match=r"backbone\.dim: was 4, now 8"):
        lightning_ccf.train("recommender", {"data.path": "inputs/week.csv", "backbone.dim": 8}, out="shop")


def test_a_run_resumes_although_todays_reader_refuses_its_input(then):
    config = Path("first-stage/config.yaml").absolute()
    Path("inputs/week.csv").write_bytes(b"user,item\ncaf\xc3\xa9,a\ncaf\xe9,b\n")
    config.write_text(config.read_text().replace("inputs/", f"{Path.cwd()}/inputs/"))
    assert give_command("first-stage").attrs["resumed_from_step"] == then["first-stage"]["resumed_from_step"]
