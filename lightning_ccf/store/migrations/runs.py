"""Lets the command of a run that an older release began go on with that run."""

from contextlib import suppress
from typing import Any

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.store.formats import MANIFEST, PREPARED
from lightning_ccf.store.migrations.configs import DEFAULTS_SINCE, VERSION, VERSION_KEY, version_of_defaults
from lightning_ccf.store.run_folder import SEARCH_VERBS, UPDATES, RunFolder


def had_a_laxer_reader(run: RunFolder) -> bool:
    """Whether today's reader may refuse the input that this run was prepared from."""
    return run.version_of_defaults < VERSION


def layouts_in_checkpoint(
    stored: list[list[int]], run: RunFolder, config: RunConfig, sampler: ShardSampler
) -> list[list[int]]:
    """Version 1 stored none, since only the workers that the run began with could write it."""
    return stored or [[0, run.first_workers(config), *sampler.layout[1:]]]


def first_settings(run: RunFolder) -> dict[str, Any] | None:
    """The settings of this run or prepared data set, if the defaults have changed since it began."""
    identity = run.identity()
    with suppress(InputError):
        if not identity and PREPARED.is_at(run.root):
            manifest = PREPARED.read_manifest(run.root)
            shaping = {key: value for key, value in manifest["settings"].items() if value != "given"}
            written = (run.root / MANIFEST).read_json()["settings"]
            is_older = version_of_defaults(written, manifest[VERSION_KEY]) < DEFAULTS_SINCE
            return with_overrides({"task": manifest["task"]}, shaping) if is_older else None
    if not run.is_claimed or run.version_of_defaults >= DEFAULTS_SINCE:
        return None
    stored: dict[str, Any] = {}
    with suppress(InputError):
        stored = run.stored_config()
    # A finished search's config.yaml is that of its best trial, and its identity has no `tune` keys.
    settings = identity.get("settings", stored)
    begun = {
        name: settings[name] for name in settings.keys() - {"scaling", "logging", UPDATES, *SEARCH_VERBS}
    }
    begun |= {name: stored[name] for name in SEARCH_VERBS if name in stored}
    return with_overrides(begun, {"data.path": None, "task": str(settings.get("task")).split()[-1]})
