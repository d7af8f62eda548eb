"""Configs of every release, as today's. A stored config carries its version; those before 3 did not."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config_loading import flatten, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.store.migrations.retired import SUCCESSORS, retired_choices

VERSION_KEY, VERSION = "version", 3

# A stored config names every key, and nobody writes this many by hand.
_LEAST_STORED_KEYS = 40
_LAST_KEYS = {"recommender": "compare.arms", "forecaster": "evaluation.confidence"}
# What version 1 did, for each key that it lacked and whose default says otherwise.
_AS_VERSION_1: dict[str, dict[str, Any]] = {
    "recommender": {
        "data.baskets": False,
        "backbone.fields": [],
        "backbone.revision": 1,
        "train.catch_up_epochs": 0,
        "train.shard_items": False,
        "ranker.signals": False,
        "evaluation.probe_users": 0,
    },
    "forecaster": {
        "data.bounds": "none",
        "data.match_case": True,
        "forecaster.network": "warped",
        "forecaster.repair": False,
    },
}
_SINCE_VERSION_2 = {
    *(key for keys in _AS_VERSION_1.values() for key in keys),
    *("scaling.wait_minutes", "tune.searcher", "data.context", "loss.options", "data.weight"),
}
_REMOVED = {
    "defaults",
    "data.dates",
    "data.item_codes",
    "train.balance",
    "backbone.revision",
    "loss.in_batch_from",
    "forecaster.network",
    "evaluation.baselines",
}


def stamped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The version comes last, so that a file which is cut short lacks it."""
    return {**{key: value for key, value in settings.items() if key != VERSION_KEY}, VERSION_KEY: VERSION}


def version_of(settings: Mapping[str, Any]) -> int | None:
    """None for a config that a user wrote, which always means what it would mean today."""
    if VERSION_KEY in settings:
        version = settings[VERSION_KEY]
        if version not in range(1, VERSION + 1):
            raise InputError(
                f"This config has version {version!r}, and this release reads up to version {VERSION}. "
                "Upgrade lightning-ccf."
            )
        return int(version)
    keys = flatten(settings).keys()
    if len(keys) < _LEAST_STORED_KEYS:
        return None
    return 2 if keys & _SINCE_VERSION_2 else 1


def is_whole(settings: Mapping[str, Any]) -> bool:
    """Whether a stored config reaches its end."""
    last = _LAST_KEYS.get(str(settings.get("task")))
    return VERSION_KEY in settings or any(f"{key}.".startswith(f"{last}.") for key in flatten(settings))


def migrated(settings: Mapping[str, Any], version: int | None, task: str | None = None) -> dict[str, Any]:
    """Stored settings in today's keys. A key that is newer than they are is left to its default."""
    settings = with_overrides({}, {key: value for key, value in settings.items() if key != VERSION_KEY})
    if version in (None, VERSION):
        return settings
    if version == 1:
        then, has = _AS_VERSION_1.get(task or str(settings.get("task")), {}), flatten(settings)
        settings = with_overrides(settings, {key: value for key, value in then.items() if key not in has})
    retired = retired_choices(flatten(settings))
    for section, _, name in (key.rpartition(".") for key in _REMOVED):
        if isinstance(keys := settings.get(section), dict):
            keys.pop(name, None)
    return with_overrides(settings, retired)


def for_a_new_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A config file's settings. A stored one is migrated, and its retired networks give way to today's."""
    version = version_of(settings)
    settings = migrated(settings, version)
    chosen = flatten(settings)
    successors = {key: new for key, old, new in SUCCESSORS if version and chosen.get(key) == old}
    refuse_removed({key: value for key, value in chosen.items() if key not in successors})
    return with_overrides(settings, successors)


def refuse_removed(given: Mapping[str, Any]) -> None:
    """For keys that were set by hand."""
    chosen = flatten(with_overrides({}, given))
    retired = [f"{key}={old}" for key, old, _ in SUCCESSORS if chosen.get(key) == old]
    if gone := sorted(chosen.keys() & _REMOVED) or retired:
        raise InputError(
            f"{gone[0]} was removed; CHANGELOG.md says what takes its place. Leave it out: a run that began "
            "with it still resumes."
        )


def resumed(begun: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that an older release `begun` a run with, under those that its command now gives."""
    settings = with_overrides(begun, flatten(given))
    was, now = flatten(begun), flatten(settings)
    kept = {key: old for key, old, new in SUCCESSORS if was.get(key) == old and now.get(key) == new}
    return with_overrides(settings, kept)
