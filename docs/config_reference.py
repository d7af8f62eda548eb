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
has every resolved value. A file of your own also needs `task: recommender` or `task: forecaster`.

| Preset | For |
|---|---|
| `recommender`, `forecaster` | your own data: add `data.path` |
| `ml-100k`, `ml-100k-paper`, `coat`, `crime` | [public data sets](your-data.md#the-presets-data) |
"""
# In the order in which a first run meets them.
FIRST_KEYS = {
    "recommender": """data.path data.user data.item data.time data.positive_from data.positive_events
        data.item_features data.user_features data.split constraint.name backbone.name backbone.dim
        train.max_epochs evaluation.exclude_seen scaling.workers scaling.use_gpu tune.trials seed""",
    "forecaster": """data.target data.id data.time data.ignore data.hidden data.categorical forecaster.a""",
}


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
    needed = {name: {key: tasks[name][key] for key in keys.split()} for name, keys in FIRST_KEYS.items()}
    parts = {"First keys": needed["recommender"], "First keys of a forecaster": needed["forecaster"]}
    parts["Further keys of both tasks"] = {
        k: row for k, row in shared.items() if k not in needed["recommender"]
    }
    for name, rows in tasks.items():
        further = {
            key: row for key, row in rows.items() if key not in shared | needed[name] and key != "task"
        }
        parts[f"Further keys of the {name}"] = further
    lines = [INTRODUCTION]
    for title, rows in parts.items():
        lines += [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows.values(), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
