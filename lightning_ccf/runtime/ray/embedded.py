"""A private Ray on this machine, which contacts nothing outside it and leaves no process behind."""

import logging
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import joblib
import psutil
import ray

from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.ray.internals import settings_read_anew
from lightning_ccf.runtime.ray.tasks import TASK_ENVIRONMENT

_LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"
# A log spills from the store to disk, and little else passes through it. Ray's default is 30% of the memory.
_STORE_BYTES_PER_CPU = 128 * 2**20
_LEAST_STORE_BYTES = 512 * 2**20
_EXIT_SECONDS = 5


def usable_cpus() -> int:
    """The CPUs that affinity and container limits leave this process."""
    return int(joblib.cpu_count())


def daemon_environment(private_home: Path) -> dict[str, str]:
    # A head asks the cloud metadata addresses who it is, usage stats on or off, unless it finds this file.
    (private_home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(private_home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
        "RAY_worker_niceness": "0",
        # Workers started ahead lack the job's environment and would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


@contextmanager
def embedded_ray(extra_cpus: int = 0) -> Iterator[None]:
    """`extra_cpus` are declared beyond the real ones, for actors that hold a CPU and mostly wait."""
    cpus = usable_cpus()
    worker_environment = {"HOME": str(Path.home()), "RAY_TRAIN_ENABLE_STATE_TRACKING": "0"}
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lccf-ray-")))
        # Other users of the machine can reach loopback too. The token is never written to disk.
        stack.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        # Ray would listen on all interfaces and, under `uv run`, install the project anew.
        stack.enter_context(settings_read_anew(["ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"]))
        daemons: list[psutil.Process] = []
        stack.callback(_stop, daemons)
        earlier = psutil.Process().children()
        try:
            with environment(daemon_environment(home)):
                ray.init(
                    address="local",
                    num_cpus=cpus + extra_cpus,
                    object_store_memory=_store_bytes(cpus),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env={"env_vars": worker_environment | TASK_ENVIRONMENT["env_vars"]},
                )
        finally:
            daemons.extend(child for child in psutil.Process().children() if child not in earlier)
        yield


def _store_bytes(cpus: int) -> int:
    return min(max(_LEAST_STORE_BYTES, cpus * _STORE_BYTES_PER_CPU), psutil.virtual_memory().available // 4)


def _stop(daemons: list[psutil.Process]) -> None:
    with _ctrl_c_ignored():
        processes = list(daemons)
        for daemon in daemons:
            with suppress(psutil.Error):
                processes += daemon.children(recursive=True)
        try:
            ray.shutdown()
        finally:
            # Ray waits for its daemons only; workers and agents would linger for seconds.
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(daemons, timeout=_EXIT_SECONDS)


@contextmanager
def _ctrl_c_ignored() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
