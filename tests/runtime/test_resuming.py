import json
import struct

import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

from lightning_ccf import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.lightning import stage_control
from lightning_ccf.runtime.lightning.checkpoints import Checkpoint
from lightning_ccf.runtime.lightning.fit import fit_stages
from lightning_ccf.tasks import load_config, task_for
from tests.recommenders import TINY, same_weights, train_tiny, weights_of

SETTINGS = {
    "constraint.name": "discrete",
    "constraint.adaptive": True,
    "loss.name": "sampled_softmax",
    "train.sparse_items": True,
    "train.max_epochs": 3,
    "train.checkpoint_seconds": 1e-9,
}


def job_for(prepared, out, settings):
    task = task_for(load_config("recommender", TINY | {"data.path": prepared} | settings))
    return FitJob(task.config, task.stages(Location.of(prepared)), Location.of(out))


@pytest.fixture(scope="module")
def undisturbed(prepared_log, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    return run, train_tiny(prepared_log, run, SETTINGS)


@pytest.mark.parametrize(
    ("stage", "epoch", "step"), [("base", 2, 3), ("constrained", 1, 1), ("constrained", 3, 2)]
)
def test_an_interrupted_run_ends_as_an_undisturbed_one(
    stage, epoch, step, undisturbed, prepared_log, tmp_path, monkeypatch
):
    def interrupt(at):
        if (at.stage, at.epoch, at.step) == (stage, epoch, step):
            raise KeyboardInterrupt

    reference, expected = undisturbed
    monkeypatch.setattr(stage_control, "_SECONDS_BETWEEN_UPDATES", 0)
    (tmp_path / "identity.json").write_bytes((reference / "identity.json").read_bytes())
    with pytest.raises(KeyboardInterrupt):
        fit_stages(job_for(prepared_log, tmp_path, SETTINGS), interrupt)
    resumed = train_tiny(prepared_log, tmp_path, SETTINGS)
    per_epoch = expected.attrs["stages"]["base"]["steps"] // 3
    assert expected.attrs["resumed_from_step"] == 0
    assert resumed.attrs["resumed_from_step"] == per_epoch * (epoch - 1 + 3 * (stage != "base")) + step
    assert resumed.equals(expected)
    assert same_weights(weights_of(tmp_path), weights_of(reference))
    logs = (
        pd.read_csv(run / f"logs/{stage}/metrics.csv").drop(columns="seconds")
        for run in (tmp_path, reference)
    )
    pd.testing.assert_frame_equal(*logs)


def test_a_stage_stops_when_patience_runs_out_and_keeps_its_best_epoch(prepared_log, tmp_path):
    table = train_tiny(
        prepared_log, tmp_path, {"train.max_epochs": 60, "train.patience": 2, "train.learning_rate": 0.2}
    )
    stage, scores = (
        table.attrs["stages"]["base"],
        pd.read_csv(tmp_path / "logs/base/metrics.csv")["validation/ndcg@10"],
    )
    assert stage["epochs"] == stage["best_epoch"] + 2 == len(scores)
    assert table.loc["ndcg@10", "validation"] == pytest.approx(scores.max())


def test_an_observer_can_end_a_stage(prepared_log, tmp_path):
    job = job_for(prepared_log, tmp_path, {"train.max_epochs": 9})
    fit_stages(job, lambda at: at.scores is not None and at.epoch == 2)
    assert len(job.results()["base"]["curve"]) == 2


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(prepared_log, tmp_path):
    settings = {"train.learning_rate": 1e15, "train.checkpoint_seconds": 1e-9, "backbone.name": "pooled"}
    with pytest.raises(LccfError, match=r"not finite.*checkpoint.*train\.learning_rate") as failure:
        train_tiny(prepared_log, tmp_path, settings)
    checkpoint = Checkpoint.newest(Location.of(tmp_path / "checkpoints/base"))
    assert failure.value.exit_status == 1
    assert checkpoint.position.total_steps >= 1
    assert all(
        value.isfinite().all() for key, value in checkpoint.tensors.items() if key.startswith("module/")
    )
    assert not (tmp_path / "metrics.json").exists()


def test_tensorboard_events_hold_the_curve(recommender_run):
    content, logged = (recommender_run / "logs/constrained/events.out.tfevents.lccf").read_bytes(), []
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        logged.append(
            {
                value.tag: value.simple_value
                for value in Event.FromString(content[12 : 12 + length]).summary.value
            }
        )
        content = content[16 + length :]
    curve = json.loads((recommender_run / "checkpoints/constrained/result.json").read_text())["curve"]
    for name in ("train/ranking_loss", "train/penalty", "train/violation_rate", "train/survival"):
        assert [row[name] for row in logged] == pytest.approx([row[name] for row in curve])
