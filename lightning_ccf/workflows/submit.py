"""`lccf submit`."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning_ccf
from lightning_ccf.core.config_loading import PRESETS
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.deploy.remote_command import RemoteCommand, remote_command
from lightning_ccf.store.config_files import config_yaml

if TYPE_CHECKING:
    import pandas as pd

    from lightning_ccf.runtime.ray.job_client import Jobs

_CONFIG_FILE = "config.yaml"
_CACHES = shutil.ignore_patterns("__pycache__", ".*")


def submit(
    command: Sequence[str],
    *,
    address: str,
    detach: bool = False,
    include: Sequence[str | os.PathLike[str]] = (),
) -> str:
    """Run a command, given as its words after `lccf`, as a Ray job, and return the job's id.

    This installation's code goes with it, and so do the Python modules and packages in `include`. Unless
    detached, the job's output is passed on, and its failure is raised.
    """
    job = start_job(command, address, include)
    if detach:
        say(f"Follow it with: lccf submit --address {shlex.quote(address)} --follow {job}")
    else:
        follow_job(job, address)
    return job


def start_job(command: Sequence[str], address: str, include: Sequence[str | os.PathLike[str]] = ()) -> str:
    remote = remote_command(command)
    entrypoint = shlex.join(["python", "-m", "lightning_ccf.cli.job_entry", *remote.arguments(_CONFIG_FILE)])
    with tempfile.TemporaryDirectory(prefix="lccf-job-") as folder:
        _pack(Path(folder), remote, [Path(module) for module in include])
        job = _jobs(address).start(entrypoint, Path(folder), shlex.join(map(str, command)))
    say(f"Submitted job {job}.")
    return job


def follow_job(job: str, address: str, on_result: Callable[[str], Any] | None = None) -> None:
    _jobs(address).follow(job, on_result or sys.stdout.write)


def stop_job(job: str, address: str) -> None:
    say(f"Stopping job {job}." if _jobs(address).stop(job) else f"Job {job} had ended already.")


def list_jobs(address: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(_jobs(address).listed(), columns=["job", "status", "started", "command"])


def _jobs(address: str) -> "Jobs":
    from lightning_ccf.runtime.ray.job_client import Jobs

    return Jobs(address)


def _pack(folder: Path, remote: RemoteCommand, modules: Sequence[Path]) -> None:
    package = folder / "lightning_ccf"
    shutil.copytree(Path(lightning_ccf.__file__).parent, package, ignore=_CACHES)
    # In a checkout the presets lie beside the package.
    with resources.as_file(PRESETS / "__init__.py") as presets:
        shutil.copytree(presets.parent, package / "configs", ignore=_CACHES, dirs_exist_ok=True)
    if remote.config is not None:
        (folder / _CONFIG_FILE).write_bytes(config_yaml(remote.config.plain()))
    for module in modules:
        copy = folder / module.resolve().name
        if copy.exists() or not (module.is_dir() or (module.is_file() and module.suffix == ".py")):
            raise InputError(f"Cannot include {module}. Give a .py file or a package, each name once.")
        if module.is_dir():
            shutil.copytree(module, copy, ignore=_CACHES)
        else:
            shutil.copy(module, copy)
