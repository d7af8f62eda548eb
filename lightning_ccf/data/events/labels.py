"""What a log's values mean: which events are likes, and which ids may be no ids."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, matches, to_ids, to_numbers, to_text

_NOBODY = r"(?i)^(null|none|nan|n/a|<na>|\\N|-1?|undefined|unknown|anonymous|guest)$"
_ROUNDED = r"^\d\.\d+[eE]\+\d+$"
_GARBLED = r"[Â-ÅÐÑ][\x{80}-\x{bf}]|[à-ï][\x{80}-\x{bf}\x{152}-\x{2122}]{2}"  # as in ZoÃ«


def among(array: pa.Array, wanted: Sequence[str]) -> np.ndarray:
    if not wanted:
        return np.zeros(len(array), bool)
    return pc.is_in(array, pa.array(wanted, pa.string())).to_numpy(zero_copy_only=False)


def has_type(column: Column, types: Sequence[str]) -> np.ndarray:
    return among(_event_types(column), [name.lower() for name in types])


def _event_types(column: Column) -> pa.Array:
    return pc.utf8_lower(to_ids(column))


def refuse_nested(columns: dict[str, str], sample: pa.Table) -> None:
    for role, name in columns.items():
        if pa.types.is_nested(sample[name].type):
            raise InputError(f"The {role} column, {name}, holds lists or records. Write one event a row.")


def doubtful_ids(config: EventConfig, columns: dict[str, str], sample: pa.Table) -> Iterator[Guess]:
    for role in ("user", "item"):
        if pa.types.is_floating(sample[columns[role]].type):
            continue
        ids = pc.unique(to_text(sample[columns[role]]))
        if len(rounded := ids.filter(matches(ids, _ROUNDED))):
            note = f"ids such as {rounded[0]} are read as they stand, but a spreadsheet may have rounded them"
            yield Guess(f"data.{role}", None, note)
        if len(garbled := ids.filter(matches(ids, _GARBLED))):
            note = f"ids such as {garbled[0]} look garbled; for UTF-8 with a few bad bytes, set this to utf-8"
            yield Guess("data.encoding", None, note)
        if role == "user" and not config.anonymous_users and len(odd := ids.filter(matches(ids, _NOBODY))):
            yield Guess(
                "data.anonymous_users",
                None,
                f"unset, so these are users like any other: {listing(odd.to_pylist())}",
            )


def check_likes(
    source: Source, config: EventConfig, columns: dict[str, str], sample: pa.Table
) -> list[Guess]:
    needs = {"positive_from": "rating", "positive_events": "event", "ignored_events": "event"}
    for key, role in needs.items():
        if getattr(config, key) not in (None, []) and role not in columns:
            raise InputError(
                f"data.{key} is set, but the log has no {role} column. Set data.{role}, or data.{key}=null. "
                f"{source.describe_columns()}"
            )
    guesses = []
    if "rating" in columns and config.positive_from is None:
        guesses.append(_all_ratings_are_likes(to_numbers(sample[columns["rating"]], source)[0]))
    if config.positive_events is not None:
        _check_events_occur(source, columns["event"], config.positive_events)
    elif "event" in columns:
        types = listing(sorted(pc.unique(_event_types(sample[columns["event"]])).drop_null().to_pylist()), 8)
        guesses.append(Guess("data.positive_events", None, f"unset, so every type is a like: {types}"))
    for key in ("positive_events", "ignored_events"):
        named = getattr(config, key) or ()
        if unseen := [name for name in named if not has_type(sample[columns["event"]], [name]).any()]:
            guesses.append(Guess(f"data.{key}", None, f"not among the first rows' types: {listing(unseen)}"))
    return guesses


def _all_ratings_are_likes(ratings: np.ndarray) -> Guess:
    scale = set(ratings[~np.isnan(ratings)].tolist())
    note = "unset, so an event is a like whatever its rating"
    if len(scale) > 1 and scale <= {-1, 0, 1}:
        low = min(scale)
        note += f". The ratings run from {low:g} to {max(scale):g}, and a {low:g} is no like: "
        note += f"set data.positive_from={max(scale):g}"
    return Guess("data.positive_from", None, note)


def _check_events_occur(source: Source, column: str, wanted: Sequence[str]) -> None:
    seen: set[str] = set()
    for block in source.scan([column]):
        types = pc.unique(_event_types(block.table[column])).drop_null()
        if has_type(types, wanted).any():
            return
        seen.update(types[:30].to_pylist())
    raise InputError(
        f"No event of {source.path} has a type in data.positive_events ({listing(wanted)}). "
        f"Its types: {listing(sorted(seen))}."
    )
