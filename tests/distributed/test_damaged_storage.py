"""A full disk and a truncated checkpoint: a clear message, nothing damaged, and then the same numbers."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

import lightning_ccf
from lightning_ccf.runtime.lightning.stage_control import StageControl
from tests.distributed.small_runs import FORECASTER, metrics_of, write_table

pytestmark = pytest.mark.cluster


@contextmanager
def small_disk(mount_point):
    """A real file system of 8 MiB, mounted in a namespace of its own and reached through its holder."""
    mount_point.mkdir()
    steps = f"mount -t tmpfs -o size=8m none {mount_point} && echo && exec sleep 600"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", steps], stdout=subprocess.PIPE) as holder:
        try:
            if not holder.stdout.readline():
                pytest.skip("mounting a small disk needs root")
            yield Path(f"/proc/{holder.pid}/root{mount_point}")
        finally:
            holder.kill()


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The command's words, the metrics that it gives, and a run of it that was cut off in its third epoch."""
    folder = tmp_path_factory.mktemp("runs")
    settings = [f"data.path={write_table(folder / 'table.csv')}", *FORECASTER]
    settings += ["train.max_epochs=5", "train.checkpoint_epochs=1"]
    whole = lightning_ccf.train("forecaster", settings, out=folder / "whole").attrs

    def cut_off(control, *_):
        if control.position.epoch == 2:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StageControl, "on_train_epoch_start", cut_off)
        lightning_ccf.train("forecaster", settings, out=folder / "cut")
    return ["train", "forecaster", *settings], whole, folder / "cut"


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.exhaustive)])
def scaling(request):
    return (
        [f"scaling.address={request.getfixturevalue('ray_cluster').address}"]
        if request.param == "ray"
        else []
    )


def test_a_truncated_checkpoint(lccf, runs, scaling, tmp_path):
    command, whole, cut = runs
    run = shutil.copytree(cut, tmp_path / "run")
    newest = max(run.glob("checkpoints/*/step-*"))
    os.truncate(newest, newest.stat().st_size // 2)
    before = contents(newest.parent)
    done = lccf(*command, *scaling, "--out", run)
    assert done.status != 0
    assert str(newest) in done.err
    assert "lost" not in done.err
    assert contents(newest.parent) == before

    newest.unlink()
    assert lccf(*command, "--out", run).status == 0
    assert metrics_of(run)["test"] == whole["test"]
    assert metrics_of(run)["resumed_from_step"] > 0


def test_a_full_disk(lccf, runs, tmp_path):
    command, whole, cut = runs
    with small_disk(tmp_path / "disk") as disk:
        run = shutil.copytree(cut, disk / "run")
        before = contents(run / "checkpoints")
        # Room for the config, which is written again, and none for a checkpoint.
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 4096))
        done = lccf(*command, "--out", run)
        assert done.status == 1
        assert "the disk is full" in done.err
        assert "checkpoints" in done.err
        assert contents(run / "checkpoints") == before

        (disk / "filler").unlink()
        assert lccf(*command, "--out", run).status == 0
        assert metrics_of(run)["test"] == whole["test"]
        assert metrics_of(run)["resumed_from_step"] > 0
