"""Prints docs/config.md from the config classes: `make docs`."""

import json
import typing

from lightning_ccf.core.config_loading import dotted_keys, flatten
from lightning_ccf.tasks import CONFIGS

INTRODUCTION = """\
# Config reference

<!-- Generated from the config classes by `make docs`. -->

CONFIG is a preset's name or a YAML file, and any `key=value` after it overrides a dotted key. An unknown key
is an error. On the command line, `null` unsets a key, and lists and maps are written as in YAML:
`evaluation.k=[5,20]`. The defaults below are the classes'; a preset may set others, and a run's `config.yaml`
has every resolved value.

| Preset | For |
|---|---|
| `recommender`, `forecaster` | your own data: add `data.path` |
| `ml-100k`, `ml-100k-paper`, `coat`, `crime` | [public data sets](your-data.md#the-presets-data) |
"""


def rows_of(config_class):
    defaults = config_class().plain()
    rows = {}
    for key, field in dotted_keys(config_class).items():
        default = flatten(defaults).get(key)
        text = field.description
        if typing.get_origin(field.annotation) is typing.Literal and key != "task":
            choices = [f"`{choice}`" for choice in typing.get_args(field.annotation)]
            text += "" if all(choice in text for choice in choices) else f" One of {', '.join(choices)}."
        shown = (
            "unset"
            if default is None
            else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        )
        rows[key] = f"| `{key}` | {shown} | {text} |".replace("`|`", "`\\|`")
    return rows


def reference():
    tasks = {name: rows_of(CONFIGS.load(name)) for name in CONFIGS.names}
    first, *others = tasks.values()
    shared = {key: row for key, row in first.items() if all(other.get(key) == row for other in others)}
    parts = {"Both tasks": shared}
    parts |= {
        f"The {name}": {k: row for k, row in rows.items() if k not in shared} for name, rows in tasks.items()
    }
    lines = [INTRODUCTION]
    for title, rows in parts.items():
        lines += [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows.values(), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
