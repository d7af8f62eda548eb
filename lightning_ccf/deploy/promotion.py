"""The gate that a run must pass to become a folder's current one, and the files that then go there."""

from collections.abc import Iterable
from typing import Protocol, cast

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.findings import Finding
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.store.damage import damaged_files
from lightning_ccf.store.formats import MANIFEST, MODEL, PREPARED, SIZES
from lightning_ccf.store.run_folder import RunFolder

_RESULTS = ("config.yaml", "identity.json", "metrics.json", "report.html", "audit.json", "audit.html")


class Refused(LccfError):
    """The gate refused a run, and the current model stays."""

    exit_status = 3


class Succeeds(Protocol):
    def findings_against(self, run: RunFolder, current: RunFolder | None) -> Iterable[Finding]:
        """Whether the task's `run` is healthy, and fit to replace the `current` one."""


def require_whole(run: RunFolder) -> None:
    """No force overrules this: there would be nothing sound to serve."""
    if not (run.model / MANIFEST).exists():
        if not run.is_claimed:
            raise InputError(f"There is no run at {run.root}. Make one with `lccf train CONFIG --out RUN`.")
        cause = run.failure or "Its command has not ended. Give it again."
        raise Refused(f"{run.root} was not promoted, since it has no model. {cause}")
    damaged = damaged_files(run.model, MODEL)
    # An earlier promoted model has lost the models from before its held-out rows.
    damaged = [file for file in damaged if file.parent == run.model or file.exists()]
    damaged += damaged_files(run.prepared, PREPARED) if not damaged and PREPARED.is_at(run.prepared) else []
    if damaged:
        raise Refused(f"{run.root} was not promoted, since {damaged[0]} is damaged. Give its command again.")


def findings(run: RunFolder, task: Task, current: RunFolder | None) -> list[Finding]:
    if current is not None and (kind := current.settings()["task"]) != task.config.task:
        return [Finding(f"It is a {task.config.task}, and the current model a {kind}.", True)]
    return list(cast(Succeeds, task).findings_against(run, current))


def files_of(run: RunFolder) -> dict[str, Location]:
    """By its name in a copy, each file that a later command reads."""
    files = {name: run.root / name for name in _RESULTS if (run.root / name).exists()}
    for part, folder, kind in (("prepared", run.prepared, PREPARED), ("model", run.model, MODEL)):
        if kind.is_at(folder):
            present = set(folder.children(recursive=True))
            names = kind.read_manifest(folder)[SIZES]
            files |= {
                f"{part}/{name}": folder / name for name in (*names, MANIFEST) if folder / name in present
            }
    return files
