"""From what a user names, a config or a run, to a task."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import (
    ConfigSource,
    Overrides,
    parse_overrides,
    read_settings,
    with_overrides,
)
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.data.downloads import with_dataset
from lightning_ccf.runtime.engines import stage_input
from lightning_ccf.runtime.job import inside_ray_job
from lightning_ccf.store.config_files import read_stored
from lightning_ccf.store.migrations.configs import refuse_removed
from lightning_ccf.store.migrations.runs import first_settings
from lightning_ccf.store.promoted import PromotedFolder
from lightning_ccf.store.run_folder import STAGED_INPUT, RunFolder
from lightning_ccf.tasks import config_from, load_config, task_for

Place = str | os.PathLike[str]


def open_config(
    source: ConfigSource,
    overrides: Overrides,
    data: Any,
    out: Location,
    begun: Mapping[str, Any] | None = None,
) -> Task:
    """`data` is a DataFrame, Arrow table or Ray data set to use as `data.path`; it is stored under `out`.

    `begun` are the settings of a model that this run goes on from.
    """
    run = RunFolder(out)
    if not isinstance(source, Mapping):
        owner = RunFolder(Location.of(source).parent)
        if Location.of(source) == owner.config_file and owner.is_claimed:
            source = owner.with_own_data(
                read_stored(run.config_file) if owner == run else read_settings(source)
            )
    config = load_config(source, overrides, begun or first_settings(run))
    if data is not None:
        config = _with_frame(config, data, _place_for_frame(run))
    elif config.scaling.address or inside_ray_job():
        config = _with_dataset_in(config, out / STAGED_INPUT)
    return task_for(with_absolute_paths(config))


def open_run(run: Place, overrides: Overrides = (), trust_code: bool = False) -> tuple[RunFolder, Task]:
    folder = RunFolder.open(run)
    # How a model was trained says nothing of the machines that now use it.
    settings: dict[str, Any] = folder.settings() | {"scaling": {}, "logging": {}}
    refuse_removed(parse_overrides(overrides))
    config = config_from(with_overrides(settings, overrides))
    return folder, task_for(config, trust_code)


def with_absolute_paths(config: RunConfig) -> RunConfig:
    """Workers and later commands run in other folders. A named data set is fetched here."""
    data = with_dataset(config.data)  # type: ignore[type-var]
    resolved = config.model_copy(update={"data": data})
    places = {
        f"{section}.{key}": str(Location.of(value))
        for section in ("data", "train")
        for key in getattr(resolved, section).place_keys()
        if (value := getattr(getattr(resolved, section), key))
    }
    # A promotion during the run must not change the model that it builds on.
    for key in places.keys() & {"train.warm_start", "data.recommender"}:
        places[key] = str(PromotedFolder(Location.of(places[key])).current() or places[key])
    return config_from(with_overrides(resolved.plain(), places))


def _place_for_frame(run: RunFolder) -> Location:
    """Of two places, the one that the run's config does not name: this frame may yet be refused."""
    first, second = run.root / STAGED_INPUT, run.root / STAGED_INPUT / "again"
    with suppress(InputError):
        if (
            run.config_file.exists()
            and Location.of(run.stored_config()["data"]["path"] or "/").parent == first
        ):
            return second
    return first


def _with_dataset_in(config: RunConfig, folder: Location) -> RunConfig:
    """A named data set is fetched to this machine's own disk, which a cluster's other nodes cannot see."""
    fetched = with_dataset(config.data)  # type: ignore[type-var]
    copies = {}
    for key in fetched.place_keys():
        if (place := getattr(fetched, key)) and not getattr(config.data, key):
            file = Location.of(place)
            (folder / file.name).write_bytes(file.read_bytes())
            copies[key] = str(folder / file.name)
    return config.model_copy(update={"data": fetched.model_copy(update=copies)})


def _with_frame(config: RunConfig, frame: Any, folder: Location) -> RunConfig:
    if config.data.path is not None:
        raise InputError("Both `data` and data.path are given. Leave one of them out.")
    staged = stage_input(frame, folder, getattr(config.data, "ignore", ()))
    return config_from(with_overrides(config.plain(), {"data.path": staged}))
