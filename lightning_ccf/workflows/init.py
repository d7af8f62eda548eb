"""`lccf init`: a commented config from what `inspect` finds."""

import math
import os
from collections.abc import Iterator
from functools import reduce
from typing import Any

import yaml

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import Overrides, dotted_keys, flatten, read_settings, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.workflows.inspect import config_for, inspect

# Guesses about meaning are written as settings. Those about layout stay comments, so that the config still
# fits when the next export is saved another way.
_PINNED = {f"data.{key}" for key in ("user", "item", "rating", "time", "event", "day_first", "target", "id")}
_WORTH_A_LOOK = {
    "recommender": ("data.split", "backbone.name", "constraint.name", "constraint.weight"),
    "forecaster": ("data.hidden", "data.ignore", "forecaster.name"),
}
_FOR_BOTH = ("train.max_epochs", "scaling.workers", "scaling.use_gpu")

Entry = tuple[Any, str, bool]  # a value, its comment, and whether it is in force


def init(
    path: str | os.PathLike[str], overrides: Overrides = (), *, out: str | os.PathLike[str] | None = None
) -> str:
    """Return a config for this input as YAML, and write it to `out` if that is given."""
    if not isinstance(path, str | os.PathLike):
        raise InputError("A config names its data by a path. Save the table to a file first.")
    if out is not None and Location.of(out).exists():
        raise InputError(f"{out} exists, and is never overwritten. Remove it, or give --out another name.")
    config, facts = config_for(path, overrides), inspect(path, overrides)
    counts = ", ".join(
        f"{facts[name]:,} {name}" for name in ("rows", "users", "items", "rejected") if name in facts
    )
    lines = [_comment(f"Made by `lccf init` from {counts}."), "# Train with: lccf train THIS_FILE --out RUN"]
    lines += [_comment(line) for line in (facts["problem"] or "").splitlines()]
    lines += _as_yaml(_entries(config, facts, overrides))
    text = "\n".join(lines) + "\n"
    if out is not None:
        Location.of(out).write_bytes(text.encode())
    return text


def _entries(config: RunConfig, facts: dict[str, Any], overrides: Overrides) -> dict[str, Entry]:
    entries = {"task": (config.task, "", True), "data.path": (facts["path"], "", True)}
    for guess in sorted(facts["guesses"], key=lambda guess: guess["key"] not in _PINNED):
        if guess["value"] is not None:
            entries.setdefault(
                guess["key"], (guess["value"], f"Guessed: {guess['reason']}.", guess["key"] in _PINNED)
            )
        elif guess["key"] == "data.positive_events":
            entries[guess["key"]] = ([], f"The event types that are likes. Now {guess['reason']}.", False)
    if facts.get("rating_range"):
        low, high = facts["rating_range"]
        note = f"Ratings run from {low:g} to {high:g}. Until this is set, any above 0 is a like."
        entries["data.positive_from"] = (min(math.ceil(low + 0.75 * (high - low)), high), note, False)
    chosen, settings = flatten(with_overrides(read_settings(config.task), overrides)), config.plain()
    for key, field in dotted_keys(type(config)).items():
        value = reduce(dict.__getitem__, key.split("."), settings)
        is_chosen = any(f"{name}.".startswith(f"{key}.") for name in chosen)
        value = facts.get("split", value) if key == "data.split" else value
        if (is_chosen and value is not None) or key in (*_WORTH_A_LOOK[config.task], *_FOR_BOTH):
            entries[key] = (value, field.description, is_chosen)
    return entries


def _as_yaml(entries: dict[str, Entry]) -> Iterator[str]:
    for section in dict.fromkeys(key.partition(".")[0] for key in entries):
        if section in entries:
            yield f"{section}: {_flow(entries[section][0])}"
            continue
        own = {
            key.partition(".")[2]: entry for key, entry in entries.items() if key.startswith(f"{section}.")
        }
        # A heading with nothing in force below it would be null, so such keys are written in full.
        has_setting = any(in_force for _, _, in_force in own.values())
        indent, prefix = ("  ", "") if has_setting else ("", f"{section}.")
        yield f"\n{section}:" if has_setting else ""
        for key, (value, comment, in_force) in own.items():
            if comment:
                yield indent + _comment(comment)
            yield f"{indent}{'' if in_force else '# '}{prefix}{key}: {_flow(value)}"


def _flow(value: Any) -> str:
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    return yaml.safe_dump(
        [value], default_style=style, default_flow_style=True, allow_unicode=True, width=math.inf
    )[1:-2]


def _comment(text: str) -> str:
    """Users' text in it cannot start a new line."""
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)
