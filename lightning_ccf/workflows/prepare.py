"""`lccf prepare`, and the same step inside the other verbs."""

from typing import Any

from lightning_ccf.core.config_loading import ConfigSource, Overrides, differences
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, InputSummary, Task
from lightning_ccf.data.reading.tables.snapshot import steady_tables
from lightning_ccf.running.opening import Place, open_config
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.store.damage import damaged_files
from lightning_ccf.store.formats import MANIFEST, PREPARED
from lightning_ccf.store.run_folder import LOCK_FILE, SOURCES_FILE, STAGED_INPUT, refuse_other_files
from lightning_ccf.store.run_lock import locked

_UNFINISHED = ".unfinished"
_BYTES_A_ROW = 32


@steady_tables()
def prepare(config: ConfigSource, overrides: Overrides = (), *, out: Place, data: Any = None) -> str:
    """Write a prepared data set to `out` and return its address, which other verbs take as `data.path`."""
    folder = Location.of(out)
    task = open_config(config, overrides, data, folder)
    if given_prepared(task):
        raise InputError(f"{task.config.data.path} is a prepared data set already. Train on it as it is.")
    summary = task.check_input()
    with (
        locked(folder),
        engine_for(task.config.scaling, summary.size, [folder, *input_places(task)]) as engine,
    ):
        ensure_prepared(task, summary, folder, engine)
    (folder / STAGED_INPUT).delete()
    places = task.config.data.model_dump(include=set(task.config.data.place_keys()), exclude_none=True)
    (folder / SOURCES_FILE).write_json({"data": places})
    return str(folder)


def given_prepared(task: Task) -> Location | None:
    """The prepared data set that `data.path` names, if it names one."""
    path = task.config.data.path
    return Location.of(path) if path and PREPARED.is_at(Location.of(path)) else None


def input_places(task: Task) -> list[Location]:
    """What every node must be able to read."""
    data = task.config.data
    return [Location.of(place) for key in data.place_keys() if (place := getattr(data, key))]


def check_input(task: Task) -> InputSummary:
    """Raise what is plainly wrong with the input, raw or prepared, before anything is started."""
    prepared = given_prepared(task)
    if prepared is None:
        return task.check_input()
    manifest = PREPARED.read_manifest(prepared)
    if manifest["task"] != task.config.task:
        raise InputError(f"{prepared} was prepared for a {manifest['task']}. Set task={manifest['task']}.")
    if manifest.get("split") == {"method": "update"}:
        raise InputError(
            f"{prepared} belongs to a run that `lccf update` made, and has no split to train and test on. "
            "To train anew, set data.path to the whole log. To mend that run, give its `lccf update` again."
        )
    # A key left at its default takes the prepared data's value; a key that says otherwise is a mistake.
    chosen = {f"data.{key}" for key in task.config.data.model_dump(exclude_defaults=True)}
    wanted = {key: value for key, value in task.preparation_settings().items() if key in chosen}
    stored = {key: value for key, value in manifest["settings"].items() if key in wanted}
    if changes := _changes(stored, wanted, task):
        raise InputError(
            f"{prepared} was prepared with other settings:\n"
            + "\n".join(changes)
            + "\nLeave those keys out, or point data.path at the raw data."
        )
    # Runs know the data set by its settings as they were written, which no migration changes.
    written = (prepared / MANIFEST).read_json()["settings"]
    return InputSummary(f"{manifest['fingerprint']}-{digest(written)}", stored_size(prepared))


def _changes(stored: dict[str, Any], now: dict[str, Any], task: Task) -> list[str]:
    return differences(stored, now, {"data": type(task.config.data)().model_dump(mode="json")})


def stored_size(prepared: Location) -> int:
    """About the bytes that the data set's rows take as text, which is the measure that picks the engine."""
    return int(PREPARED.read_manifest(prepared)["rows"]) * _BYTES_A_ROW


def is_sound_prepared(folder: Location) -> bool:
    return PREPARED.is_at(folder) and not damaged_files(folder, PREPARED)


def ensure_prepared(task: Task, summary: InputSummary, folder: Location, engine: Engine) -> Location:
    """The data set that `data.path` names, or else the one in `folder`, which is made if need be."""
    if prepared := given_prepared(task):
        return prepared
    damaged = damaged_files(folder, PREPARED) if PREPARED.is_at(folder) else []
    if (folder / MANIFEST).exists() and folder / MANIFEST not in damaged:
        manifest = PREPARED.read_manifest(folder)
        changes = _changes(manifest["settings"], task.preparation_settings(), task)
        if changes or manifest["fingerprint"] != summary.fingerprint:
            cause = "\n".join(changes) or "  the input's content differs"
            raise InputError(f"{folder} holds other prepared data:\n{cause}\nGive --out a new folder.")
        if not damaged:
            return folder
    for file in damaged:
        say(f"Warning: {file} is {'damaged' if file.exists() else 'missing'}. The data is prepared again.")
    # Preparing again replaces each file, and whatever the user has put beside them stays.
    entries = [] if damaged else folder.children()
    leftovers = [entry for entry in entries if entry.name not in (LOCK_FILE, STAGED_INPUT)]
    if not (folder / _UNFINISHED).exists():
        refuse_other_files(folder, leftovers)
    (folder / _UNFINISHED).write_bytes(b"")
    (folder / MANIFEST).delete()
    for entry in leftovers:
        if entry.name != _UNFINISHED:
            entry.delete()
    say(f"Preparing {task.config.data.path or 'the data'}")
    task.prepare(folder, engine)
    if task.check_input().fingerprint != summary.fingerprint:
        (folder / MANIFEST).delete()
        raise InputError(
            f"{task.config.data.path} changed while it was read. Give the command again once nothing is "
            "writing there, or on a copy."
        )
    (folder / _UNFINISHED).delete()
    return folder
