"""A training on Ray whose store refuses large copies, and for half a minute refuses everything."""

import os
import subprocess

import pytest

from lightning_ccf.core.storage import Location
from tests.distributed.clusters import LCCF, kill_tree, wait_until
from tests.distributed.small_runs import FORECASTER, write_table
from tests.flaky_s3 import flaky_s3

pytestmark = [pytest.mark.cluster, pytest.mark.exhaustive]
CAP = 2000


def test_a_run_outlasts_thirty_seconds_of_503_and_its_checkpoints_pass_the_cap(tmp_path, monkeypatch):
    def checkpoints():
        return [size for path, size in store.written if "/step-" in path]

    command = [*LCCF, "train", "forecaster", f"data.path={write_table(tmp_path / 'table.csv')}", *FORECASTER]
    command += ["train.max_epochs=8", "train.patience=8", "train.checkpoint_epochs=1", "scaling.engine=ray"]
    with flaky_s3(CAP) as store, (tmp_path / "log").open("w") as log:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        driver = subprocess.Popen([*command, "--out", "s3://bucket/run"], stderr=log, env=os.environ)
        try:
            wait_until(lambda: checkpoints() or driver.poll() is not None, "a checkpoint", 400)
            store.fail_for(30)
            before = len(checkpoints())
            assert driver.wait(400) == 0, (tmp_path / "log").read_text()
        finally:
            kill_tree(driver.pid)
        metrics = Location.of("s3://bucket/run/metrics.json").read_json()
    assert store.refused > 10
    assert len(checkpoints()) > before and max(checkpoints()) > CAP
    assert metrics["resumed_from_step"] == 0
    assert "lost" not in (tmp_path / "log").read_text()
