"""Keeps what was written for 0.1.0 behaving as it did, although keys have been added and defaults changed.

`configs/as-0.1.0/TASK.yaml` gives the value of each newer key that means 0.1.0's behaviour, and `frozen/`
beside it holds that release's defaults and presets.
"""

import copy
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from lightning_ccf.core.config_loading import (
    PRESETS,
    ConfigSource,
    Overrides,
    differences,
    flatten,
    read_settings,
    read_yaml,
    with_overrides,
)
from lightning_ccf.core.errors import InputError

FIRST_RELEASE = "0.1.0"
# The key of a config that asks for an earlier release's defaults.
DEFAULTS_KEY = "defaults"
_TASKS = ("recommender", "forecaster")


@cache
def _shipped(name: str) -> dict[str, Any]:
    return read_yaml((PRESETS / f"as-{FIRST_RELEASE}/{name}.yaml").read_bytes(), name)


def first_defaults(task: Any) -> dict[str, Any]:
    """Every dotted key of 0.1.0, with its default then."""
    return _shipped("frozen/defaults")[task] if task in _TASKS else {}


def restoring_values(task: Any) -> dict[str, Any]:
    """For each dotted key that is newer than 0.1.0 or has another default, the value that gives 0.1.0."""
    listed = _shipped(task) if task in _TASKS else {}
    return {key: value for key, value in listed.items() if key != "task"}


def newer_keys(task: Any) -> dict[str, Any]:
    """The dotted keys that 0.1.0 lacked, each with the value that gives its behaviour."""
    return {key: value for key, value in restoring_values(task).items() if key not in first_defaults(task)}


def settings_for(source: ConfigSource, overrides: Overrides, first_release: bool = False) -> dict[str, Any]:
    """A preset or config with its overrides, ready to be validated.

    What they leave unset is filled in as 0.1.0 would have done if `first_release` is set, if they hold
    `defaults: 0.1.0`, or if the source is a resolved config, which names every key of 0.1.0.
    """
    given = read_settings(source)
    settings = with_overrides(given, overrides)
    asked = settings.pop(DEFAULTS_KEY, None)
    if asked not in (None, FIRST_RELEASE):
        raise InputError(
            f"{DEFAULTS_KEY} is {asked!r}. Write {DEFAULTS_KEY}={FIRST_RELEASE}, or leave it out."
        )
    task = settings.get("task")
    if not (first_release or asked or is_resolved(given)):
        return settings
    if isinstance(source, str) and (preset := _shipped("frozen/presets").get(source)):
        settings = with_overrides(with_overrides({}, preset), overrides)
        settings.pop(DEFAULTS_KEY, None)
    if flatten(settings).get("forecaster.name") == "paic":
        settings = _filled(settings, _shipped("frozen/defaults")["paic"])
    # A key that was unset and still is stays unwritten, since `data.item_features=null` says more than that.
    then = {
        key: v for key, v in first_defaults(task).items() if v is not None or key in restoring_values(task)
    }
    return _filled(settings, then | newer_keys(task))


def is_resolved(settings: Mapping[str, Any]) -> bool:
    """Whether a config names every key of 0.1.0, as the config.yaml of a run of any release does."""
    keys = first_defaults(settings.get("task"))
    return bool(keys) and all(_holds(settings, key) for key in keys)


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A resolved config that was stored, with the keys that its release lacked."""
    return _filled(stored, newer_keys(stored.get("task")))


def changes_since(stored: Mapping[str, Any], now: Mapping[str, Any], task: str) -> list[str]:
    """A line for each setting that differs. A key that `stored` is too old for counts as in 0.1.0."""
    stored, now = with_overrides({}, stored), with_overrides({}, now)
    newer = {key: value for key, value in newer_keys(task).items() if _holds(now, key)}
    return differences(_filled(stored, newer), now, only_known=True)


def without_newer_keys(settings: Mapping[str, Any], task: str) -> dict[str, Any]:
    """The settings as 0.1.0 would have listed them, where they mean the same: for names made of digests."""
    kept: dict[str, Any] = json.loads(json.dumps(settings, default=str))
    for key, value in newer_keys(task).items():
        _drop(kept, key.split("."), value)
    return kept


def _drop(level: dict[str, Any], path: list[str], value: Any) -> None:
    name, *rest = path
    if rest and isinstance(level.get(name), dict) and level[name]:
        _drop(level[name], rest, value)
        if not level[name]:
            del level[name]
    elif not rest and name in level and level[name] == value:
        del level[name]


def _holds(settings: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(settings, Mapping) or name not in settings:
            return False
        settings = settings[name]
    return True


def _filled(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    filled = {name: copy.deepcopy(section) for name, section in settings.items() if section is not None}
    for key, value in values.items():
        *sections, last = key.split(".")
        level = filled
        for name in sections:
            # A section that is no mapping is left for validation to name.
            level = level.setdefault(name, {}) if isinstance(level, dict) else level
        if isinstance(level, dict):
            level.setdefault(last, copy.deepcopy(value))
    return filled
