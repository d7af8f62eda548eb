"""One training on an embedded Ray, looked at while it runs and then ended with Ctrl-C."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from lightning_ccf.runtime.ray.embedded import usable_cpus
from tests.distributed.clusters import is_alive, kill_tree, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(usable_cpus() < 2, reason="needs two CPUs")]


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home, quiet_home, out = (tmp_path_factory.mktemp(name) for name in ("home", "quiet", "out"))
    (quiet_home / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {
        "HOME": str(quiet_home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    # As on a user's machine: none of the settings that keep Ray quiet, wherever the tests got them from.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_"))
    }
    driver = subprocess.Popen(
        [sys.executable, "-m", "tests.distributed.embedded_driver", out, json.dumps(quiet)],
        env={**environment, "HOME": str(home)},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    processes = []
    try:
        line = driver.stdout.readline()
        assert line, driver.stderr.read()
        processes = psutil.Process(driver.pid).children(recursive=True)
        sockets = []
        for process in [psutil.Process(driver.pid), *processes]:
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections("tcp")
        os.killpg(driver.pid, signal.SIGINT)
        output, errors = driver.communicate(timeout=120)
        yield SimpleNamespace(
            **json.loads(line),
            home=home,
            processes=processes,
            sockets=sockets,
            status=driver.returncode,
            output=output,
            errors=errors,
        )
    finally:
        if driver.poll() is None:
            kill_tree(driver.pid)
        for process in filter(is_alive, processes):
            process.kill()


def test_daemons_are_handed_the_settings_that_keep_them_from_calling_out(run):
    assert {"gcs_server", "dashboard", "raylet"} <= set(run.handed)
    for daemon in run.handed.values():
        assert daemon["has_marker"]
        assert daemon["settings"]["RAY_USAGE_STATS_ENABLED"] == "0"
        assert is_loopback(urlsplit(daemon["settings"]["RAY_USAGE_STATS_REPORT_URL"]).hostname)
        assert daemon["settings"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert len(daemon["settings"]["RAY_AUTH_TOKEN"]) >= 32


def test_every_socket_is_on_loopback(run):
    assert any(socket.status == psutil.CONN_LISTEN for socket in run.sockets)
    assert [socket for socket in run.sockets if not is_loopback(socket.laddr.ip)] == []


def test_workers_have_the_users_home_and_ray_leaves_nothing_in_it(run):
    assert run.worker_home == str(run.home)
    assert [path.name for path in run.home.iterdir() if "ray" in path.name] == []


def test_it_is_quiet(run):
    assert run.output == ""
    assert run.errors.splitlines() == [
        "Starting Ray on this machine.",
        "Training with 2 CPU workers on 1 node.",
    ]


def test_ctrl_c_leaves_no_process(run):
    assert run.status == 130
    assert len(run.processes) > 5
    wait_until(lambda: not any(map(is_alive, run.processes)), "Ray's processes to end", seconds=2)


def test_a_log_that_cannot_spill_ends_with_the_cause():
    program = """
import numpy as np, pyarrow as pa
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.task import SHUFFLE_KEY, Noted
from lightning_ccf.runtime.engines import engine_for

def reader(item):
    yield Noted(pa.table({SHUFFLE_KEY: np.zeros(5_000_000, np.uint16)}))

with engine_for(ScalingConfig(engine="ray"), 0) as engine, engine.read(reader, range(1000), "zeros", None):
    pass
"""
    full = {**os.environ, "RAY_local_fs_capacity_threshold": "0.0000001"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=full, capture_output=True, text=True, timeout=300
    )
    assert "LccfError: The log spills to Ray's temporary folder" in done.stderr
