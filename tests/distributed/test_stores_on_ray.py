"""Trainings and searches on Ray whose files are all in an object store."""

import subprocess
from contextlib import contextmanager

import pytest

import lightning_ccf
from lightning_ccf.core.storage import Location
from tests import emulators
from tests.distributed.clusters import LCCF
from tests.distributed.small_runs import FORECASTER, write_table
from tests.flaky_s3 import flaky_s3

pytestmark = pytest.mark.cluster


@contextmanager
def a_prefix_of_s3():
    with flaky_s3(copy_cap=10**9) as store, pytest.MonkeyPatch.context() as patch:
        for name, value in store.environment.items():
            patch.setenv(name, value)
        store.prefix = "team/"
        with pytest.raises(OSError, match="ACCESS_DENIED"):
            Location.of("s3://bucket").filesystem.create_dir("bucket/team/folder")
        yield Location.of("s3://bucket/team")


@pytest.mark.parametrize(
    ("store", "verb"),
    [
        (a_prefix_of_s3, "train"),
        (emulators.google, "train"),
        pytest.param(emulators.azure, "train", marks=pytest.mark.exhaustive),
        pytest.param(a_prefix_of_s3, "tune", marks=pytest.mark.exhaustive),
        pytest.param(emulators.google, "tune", marks=pytest.mark.exhaustive),
    ],
)
def test_ray_keeps_its_records_in_the_run(store, verb, tmp_path):
    with store() as top:
        (top / "table.csv").write_bytes(write_table(tmp_path / "table.csv").read_bytes())
        settings = [f"data.path={top}/table.csv", *FORECASTER, "scaling.engine=ray", "tune.trials=2"]
        command = [*LCCF, verb, "forecaster", *settings, "--out", f"{top}/run"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0 and "lost" not in done.stderr, done.stderr
        assert (top / "run/metrics.json").read_json()["test_rows"]
        result = lightning_ccf.ray_result(f"{top}/run")
        assert len(result) == 2 if verb == "tune" else result.metrics["epoch"]
