"""The one check that no verb writes over anything that it or its run reads.

The command line and the package's functions both put every verb through it. It takes any argument for a path
unless told otherwise, so a new verb or option is covered without knowing of it.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from lightning_ccf.core.config_loading import (
    flatten,
    parse_overrides,
    preset_names,
    read_settings,
    with_overrides,
)
from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.section import is_place_key
from lightning_ccf.core.storage import Location
from lightning_ccf.store.overwriting import steps_within, would_join, would_replace
from lightning_ccf.store.promoted import PromotedFolder
from lightning_ccf.store.run_folder import SOURCES_FILE, STAGED_INPUT, RunFolder

_SETTINGS = ("overrides", "settings")
_ROWS = ("input", "rows", "predictions")
_NOT_PATHS = {
    "out",
    "user",
    "history",
    "similar",
    "basket",
    "where",
    "boost",
    "at_most",
    "features",
    "groups",
    "gate",
    "format",
    "logger",
    "quantiles",
}
_OF_A_FORECASTER = ("forecaster.json", "forecaster.onnx")
# These verbs add a few files to the folder `out`. Any other takes `out` for itself, whole.
_FILES_ADDED = {
    "audit": ("audit.json", "audit.html"),
    "export": (
        "items.parquet",
        "encoder.onnx",
        "fields.onnx",
        "ranker.json",
        "ranker.onnx",
        "signals",
        "index",
        *_OF_A_FORECASTER,
    ),
}
# A run may be resumed from a config that it wrote, and from the frame that it stored.
_RESUMED_FROM = ("config.yaml", "best.yaml", STAGED_INPUT)


def guarded(verb: Callable[..., Any]) -> Callable[..., Any]:
    """The verb, checked by `check_output` before each call."""

    @functools.wraps(verb)
    def checked(*arguments: Any, **options: Any) -> Any:
        check_output(verb.__name__, inspect.signature(verb).bind(*arguments, **options).arguments)
        return verb(*arguments, **options)

    return checked


def check_output(verb: str, arguments: Mapping[str, Any]) -> None:
    """Raise InputError if the verb, called with these named arguments, would harm one of its inputs."""
    out = arguments.get("out")
    # Of a file, `audit` writes into the current folder unless told otherwise.
    if not out and verb == "audit" and any(arguments.get(name) is not None for name in _ROWS):
        out = "."
    if not out:
        return
    folder = Location.of(out)
    targets = [folder / name for name in _FILES_ADDED.get(verb, ())] or [folder]
    seen: set[Location] = set()
    for label, place in _given(arguments):
        for what, read in _reads(label, place, folder, seen):
            for target in targets:
                if harm := _harm(target, read):
                    raise InputError(f"--out {target} {harm} {read} ({what}). Give --out another place.")


def _harm(out: Location, read: Location) -> str | None:
    below = steps_within(out, read)
    if below is not None:
        if below[0] == STAGED_INPUT:
            return None
        run = RunFolder(out)
        is_safe = run.is_claimed and (below[0] in _RESUMED_FROM or below[0] not in run.ENTRIES)
        return None if is_safe else "holds other files, among them the input"
    if would_replace(out, read):
        return "is the input"
    return "would be written into the input" if would_join(out, read) else None


def _given(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Location]]:
    """The places that the arguments and their settings name, each with a label for the message."""
    for name, value in arguments.items():
        if name in _SETTINGS:
            yield from _places_in(parse_overrides(value))
        elif name == "config":
            if not isinstance(value, Mapping) and value not in preset_names():
                yield "the config", Location.of(value)
            overrides = next((arguments[each] for each in _SETTINGS if each in arguments), ())
            # The verb itself says what is wrong with a config.
            with suppress(InputError):
                yield from _places_in(with_overrides(read_settings(value), overrides))
        elif name not in _NOT_PATHS:
            for each in (
                value
                if isinstance(value, list | tuple)
                and name not in ("users", "items", "exclude", "stock", "candidates")
                else [value]
            ):
                if place := _place(each):
                    yield f"given as {name}", place


def _places_in(settings: Mapping[str, Any]) -> Iterator[tuple[str, Location]]:
    for key, value in flatten(settings).items():
        name = key.rpartition(".")[2]
        # A space is often one of the shipped ones, which no path stands for.
        is_space = name == "space" and isinstance(value, str) and value.endswith((".yaml", ".yml"))
        if (is_place_key(name) or is_space) and (place := _place(value)):
            yield key, place


def _place(value: Any) -> Location | None:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    return Location.of(text) if text and ("://" not in text or Location(text).store) else None


def _reads(label: str, place: Location, out: Location, seen: set[Location]) -> Iterator[tuple[str, Location]]:
    """The place itself or, if it is a run, its own files and all that it was made from."""
    if place in seen:
        return
    seen.add(place)
    run = RunFolder(place)
    # A store that only a run's config names may be out of reach, and is not asked about a local output.
    may_ask = place.is_local or not out.is_local or label.startswith("given")
    if not (may_ask and run.holds_a_run):
        yield label, place
        with suppress(ValueError):
            if may_ask and (current := PromotedFolder(place).current()):
                yield from _reads(label, current, out, seen)
            if may_ask and place.is_folder() and (place / SOURCES_FILE).exists():
                for key, source in _places_in((place / SOURCES_FILE).read_json()):
                    yield f"{key} of the prepared data {place}", source
        return
    yield from ((f"a part of the run {place}", entry) for entry in run.own_entries())
    for stored in (run.settings, lambda: run.with_own_data(run.stored_config())):
        # The verb itself says what is wrong with a damaged run.
        with suppress(LccfError):
            for key, source in _places_in(stored()):
                yield from _reads(f"{key} of the run {place}", source, out, seen)
