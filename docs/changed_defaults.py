"""Rewrites the tables of docs/upgrading.md from the config classes, the presets and configs/as-0.1.0."""

from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from lightning_ccf.core.config_loading import dotted_keys
from lightning_ccf.tasks import CONFIGS, load_config

PAGE = Path(__file__).with_name("upgrading.md")
_HEADING = "## The defaults that changed\n"
_PRESETS = ("recommender", "ml-100k", "ml-100k-paper", "coat", "forecaster", "crime")
# Each way in which a config of 0.1.0 got its defaults.
STARTS: dict[str, tuple[Any, dict[str, Any]]] = {f"`{name}`": (name, {}) for name in _PRESETS} | {
    "a recommender's own file": ({"task": "recommender"}, {}),
    "a forecaster's own file": ({"task": "forecaster"}, {}),
    "`paic`": ("forecaster", {"forecaster.name": "paic"}),
}


def values_of(config: Any) -> dict[str, Any]:
    plain = config.plain()
    return {key: reduce(dict.__getitem__, key.split("."), plain) for key in dotted_keys(type(config))}


def changed_defaults(start: str) -> tuple[str, dict[str, tuple[Any, Any]]]:
    """The start's task, and {key: (the value that gives 0.1.0, today's)} where the two differ."""
    now, then = (values_of(load_config(*STARTS[start], first_release)) for first_release in (False, True))
    return now["task"], {key: (then[key], now[key]) for key in now if then[key] != now[key]}


def _spelled(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=1000)[1:-2].replace(", ", ",")


def _table(task: str) -> list[str]:
    changes = {
        start: changed for start in STARTS for own, changed in [changed_defaults(start)] if own == task
    }
    rows: dict[tuple[str, str, str], list[str]] = {}
    for key in dotted_keys(CONFIGS.load(task)):
        for start, changed in changes.items():
            if key in changed:
                rows.setdefault((key, *map(_spelled, changed[key])), []).append(start)
    lines = [
        f"| `{key}={then}` | `{now}` | {'all' if len(starts) == len(changes) else ', '.join(starts)} |"
        for (key, then, now), starts in rows.items()
    ]
    header = ["| This restores 0.1.0 | The default is now | In which presets and configs |", "|---|---|---|"]
    return [f"For the {task}:", "", *header, *lines] if lines else [f"No default of the {task} has changed."]


def page() -> str:
    """The page with its last section made anew."""
    introduction = "The [config reference](config.md) says what each key does."
    tables = ("\n".join(_table(task)) for task in sorted(CONFIGS.names, reverse=True))
    return "\n".join(
        [PAGE.read_text().partition(_HEADING)[0] + _HEADING, "\n\n".join([introduction, *tables]), ""]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
