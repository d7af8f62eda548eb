"""Configs of every release, as today's. A stored config carries its version; those before 3 did not."""

import math
from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config_loading import flatten, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import digest
from lightning_ccf.store.migrations.retired import SUCCESSORS, retired_choices

VERSION_KEY, VERSION = "version", 3
_FIRST_STAMPED = 3
# The commands of runs that began from older defaults than this version's would now mean other settings.
DEFAULTS_SINCE = 3

# Digests of the names of version 1's keys, for the recommender and the forecaster.
_KEYS_OF_VERSION_1 = ("29b31c502b85d853", "274cfd296a676657")
# Version 2 stored 125 and 82 keys. Users may have taken some out, and nobody writes this many by hand.
_LEAST_KEYS_OF_VERSION_2 = {"recommender": 105, "forecaster": 68}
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
# A run of version 2 that has one of these was begun with `defaults=0.1.0`, or with a part of them.
_FIRST_DEFAULTS = {
    "backbone.revision": 1,
    "data.dates": False,
    "data.item_codes": False,
    "forecaster.network": "warped",
}
_SIZE_LIMITS = {
    "data.max_line_bytes": 2**20,
    "data.max_columns": 4096,
    "data.max_decompressed_bytes": 2**37,
    "data.max_compression_ratio": 200,
}
_REMOVED_ARM = "doubly_robust"
_REMOVED = {
    "defaults",
    "data.dates",
    "data.item_codes",
    "train.balance",
    "backbone.revision",
    "loss.in_batch_from",
    "forecaster.network",
    "evaluation.baselines",
    "evaluation.simpson_min_feedback",
    "constraint.tries",
    "constraint.adaptive_rate",
    *_SIZE_LIMITS,
}


def stamped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The version comes last, so that a file which is cut short lacks it."""
    return {**{key: value for key, value in settings.items() if key != VERSION_KEY}, VERSION_KEY: VERSION}


def version_of(settings: Mapping[str, Any]) -> int | None:
    """None for a config that a user wrote, which always means what it would mean today."""
    if VERSION_KEY in settings:
        version = settings[VERSION_KEY]
        if type(version) is not int or version < _FIRST_STAMPED:
            raise InputError(f"{VERSION_KEY} is {version!r}. Leave it out: only a stored config has one.")
        if version > VERSION:
            raise InputError(
                f"This config has version {version}, and this release reads up to version {VERSION}. "
                "Upgrade lightning-ccf."
            )
        return version
    keys = sorted(
        f"{name}.{key}" for name, keys in settings.items() if isinstance(keys, dict) for key in keys
    )
    if digest(keys) in _KEYS_OF_VERSION_1:
        return 1
    return 2 if len(keys) >= _LEAST_KEYS_OF_VERSION_2.get(str(settings.get("task")), math.inf) else None


def version_of_defaults(settings: Mapping[str, Any], version: int) -> int:
    """The version whose defaults these settings, as they were stored, began from."""
    stored = flatten(settings)
    return 1 if any(stored.get(key) == value for key, value in _FIRST_DEFAULTS.items()) else version


def is_whole(settings: Mapping[str, Any]) -> bool:
    """Whether a stored config reaches its end."""
    last = _LAST_KEYS.get(str(settings.get("task")))
    return VERSION_KEY in settings or any(f"{key}.".startswith(f"{last}.") for key in flatten(settings))


def migrated(settings: Mapping[str, Any], version: int | None, task: str | None = None) -> dict[str, Any]:
    """Stored settings in today's keys. A key that is newer than they are is left to its default."""
    settings = with_overrides({}, {key: value for key, value in settings.items() if key != VERSION_KEY})
    compare = settings.get("compare")
    if version and isinstance(compare, dict) and isinstance(compare.get("arms"), list):
        compare["arms"] = [arm for arm in compare["arms"] if arm != _REMOVED_ARM]
    if version in (None, VERSION):
        return settings
    if version == 1:
        then, has = _AS_VERSION_1.get(task or str(settings.get("task")), {}), flatten(settings)
        settings = with_overrides(settings, {key: value for key, value in then.items() if key not in has})
    stored = flatten(settings)
    retired: dict[str, Any] = retired_choices(stored)
    if any(stored.get(key, limit) > limit for key, limit in _SIZE_LIMITS.items()):
        retired["data.check_size"] = False
    for section, _, name in (key.rpartition(".") for key in _REMOVED):
        if isinstance(keys := settings.get(section), dict):
            keys.pop(name, None)
    return with_overrides(settings, retired)


def for_a_new_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A config file's settings. A stored one is migrated, and its retired networks give way to today's."""
    version = version_of(settings)
    if version and version < VERSION:
        say(
            "An older release stored this config. It is read in today's keys; CHANGELOG.md lists the changes."
        )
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
