"""Ray's checkpoints hold no model of their own. Their metadata names the run that they stand for."""

import re
from contextlib import suppress
from typing import Any

from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import CHECKPOINTS, TUNE_EXPERIMENTS
from lightning_ccf.store.run_folder import RunFolder

_METADATA = ".metadata.json"


def link(checkpoint: Location, run: Location) -> None:
    (checkpoint / _METADATA).write_json({"run": str(run)})


def link_to_search(search: Location, trial: Location) -> None:
    """The chosen trial is to load as the served model, which has caught up since."""
    for file in (search / TUNE_EXPERIMENTS).children(recursive=True):
        if file.name == _METADATA and _named_in(file).endswith(f"/trials/{trial.name}"):
            link(file.parent, search)


def linked_run(place: Any) -> Any:
    """The run of a checkpoint or of its folder. Any other place is returned as it is."""
    is_checkpoint = hasattr(place, "get_metadata")
    folder = Location.of(place.path if is_checkpoint else place)
    named = place.get_metadata().get("run") if is_checkpoint else _named_in(folder / _METADATA)
    # The run may have moved, and another have taken its name.
    for inside in (TUNE_EXPERIMENTS, CHECKPOINTS) if named or is_checkpoint else ():
        root, found, _ = folder.address.rpartition(f"/{inside}/")
        if found and RunFolder(Location(root)).is_claimed:
            trial = re.search(r"/trials/\d+$", named or "") if inside == TUNE_EXPERIMENTS else None
            return root + (trial[0] if trial else "")
    return named or (folder.address if is_checkpoint else place)


def _named_in(file: Location) -> str:
    with suppress(ValueError, KeyError):
        return str(file.read_json()["run"]) if file.exists() else ""
    return ""
