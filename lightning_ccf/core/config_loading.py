"""From a preset's name or a YAML file, with dotted overrides, to a checked config."""

import copy
import difflib
import math
import os
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]
ConfigT = TypeVar("ConfigT", bound=BaseModel)

PRESETS = resources.files("lightning_ccf.configs")


_MOST_BYTES, _MOST_LEVELS, _MOST_VALUES = 2**18, 32, 20_000


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if str(key.value) in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            names.add(str(key.value))
        return super().construct_mapping(node, deep)


def _check_extent(content: bytes, name: object) -> None:
    """Refuses YAML that is too deep or too long once each alias is written out, before anything is built."""
    sizes: dict[str | None, tuple[float, int]] = {}  # each anchor's values and levels
    opened: list[list[Any]] = []  # each open list or mapping's anchor, the values before it, its levels
    values = 0.0
    for event in yaml.parse(content, yaml.SafeLoader):
        levels = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, values, 1])
            sizes[event.anchor], values = (math.inf, 0), values + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, levels = opened.pop()
            sizes[anchor] = (values - before, levels)
        elif isinstance(event, yaml.NodeEvent):
            size, levels = sizes.get(event.anchor, (1, 0)) if isinstance(event, yaml.AliasEvent) else (1, 0)
            values += size
        if opened:
            opened[-1][2] = max(opened[-1][2], levels + 1)
        if values > _MOST_VALUES or len(opened) + levels > _MOST_LEVELS:
            raise InputError(
                f"{name} is past the limits of a config: {_MOST_LEVELS} levels and {_MOST_VALUES:,} values, "
                "with each alias written out."
            )


def preset_names() -> list[str]:
    return sorted(
        file.name.removesuffix(".yaml") for file in PRESETS.iterdir() if file.name.endswith(".yaml")
    )


def read_yaml(content: bytes, name: object) -> dict[str, Any]:
    if len(content) > _MOST_BYTES:
        raise InputError(
            f"{name} is past the {_MOST_BYTES >> 10} KiB that a config may have. "
            f"For a data file, write `recommender data.path={name}`, or `forecaster data.path={name}`."
        )
    try:
        _check_extent(content, name)
        settings = yaml.load(content, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{name} must hold `key: value` lines. For a data file, write data.path={name}.")
    return settings


def read_settings(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return with_overrides({}, source)
    if source in preset_names():
        return read_yaml((PRESETS / f"{source}.yaml").read_bytes(), source)
    file = Location.of(source)
    if not file.exists() or file.is_folder():
        raise InputError(
            f"{os.fspath(source)} is neither a preset nor a YAML file. "
            f"The presets: {', '.join(preset_names())}."
        )
    with file.open() as stream, file.explained("read"):
        content = stream.read(_MOST_BYTES + 1)
    return with_overrides({}, read_yaml(content, file))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in overrides.items()}
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise InputError(f"{override!r} is not a setting. Write key=value, such as train.max_epochs=10.")
        parsed[key] = _parse_value(text)
    return parsed


def _parse_value(text: str) -> Any:
    # Other text stays text, and each field converts it: YAML would turn `007` into 7 and `no` into false.
    if text == "null":
        return None
    if text.isdecimal() and str(int(text)) == text:
        return int(text)
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        return read_yaml(f"value: {text}".encode(), text)["value"]
    return text


def with_overrides(settings: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    merged = copy.deepcopy(dict(settings))
    for key, value in parse_overrides(overrides).items():
        *sections, last = str(key).split(".", _MOST_LEVELS)
        level = merged
        for name in sections:
            if level.get(name) is None:
                level[name] = {}
            level = level[name]
            if not isinstance(level, dict):
                raise InputError(f"Cannot set {key}: {name} is a value, not a group of keys.")
        if isinstance(value, Mapping) and isinstance(level.get(last), dict):
            value = {**level[last], **value}
        level[last] = copy.deepcopy(value)
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(
    before: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> list[str]:
    """A line for each dotted key whose value differs.

    With `defaults`, a key that `before` lacks is newer than it, and had its default or else no effect.
    """
    old, new = flatten(before), flatten(now)
    if defaults is not None:
        # A component's options are the user's own, so a new one is a change and not a later release's key.
        later = {key: value for key, value in new.items() if ".options." not in key}
        old = later | {key: value for key, value in flatten(defaults).items() if key in later} | old
    changed = (key for key in sorted(old | new) if old.get(key) != new.get(key))
    return [f"  {key}: was {old.get(key)!r}, now {new.get(key)!r}" for key in changed]


def dotted_keys(config_class: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Every key of a config class that users may set, with its pydantic field."""
    keys: dict[str, Any] = {}
    for name, field in config_class.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys |= dotted_keys(type(field.default), f"{prefix}{name}.")
        elif not field.exclude_if:
            keys[prefix + name] = field
    return keys


def validate(config_class: type[ConfigT], settings: Mapping[str, Any]) -> ConfigT:
    try:
        # A section with nothing under it, as when all its keys are commented out, keeps its defaults.
        return config_class.model_validate(
            {key: value for key, value in settings.items() if value is not None}
        )
    except ValidationError as error:
        known = list(dotted_keys(config_class))
        raise InputError("\n".join(_describe(mistake, known) for mistake in error.errors())) from None


def _describe(mistake: Mapping[str, Any], known: list[str]) -> str:
    key = ".".join(str(part) for part in mistake["loc"])
    if mistake["type"] == "extra_forbidden":
        key = next(iter(flatten({key: mistake["input"]})))
        close = difflib.get_close_matches(key, known, n=3, cutoff=0.7)
        close = close or [name for name in known if name.endswith(f".{key}")]
        hint = f"Did you mean {' or '.join(close)}?" if close else "docs/config.md lists the keys."
        return f"Unknown key {key}. {hint}"
    if mistake["type"] == "value_error":
        return f"{key or 'Config'}: {mistake['ctx']['error']}."
    return f"{key} is {mistake['input']!r}. {mistake['msg']}."


def to_yaml(settings: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True).encode()
