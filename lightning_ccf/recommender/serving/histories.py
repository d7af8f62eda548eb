"""A history that a caller gives: item ids, or a table with a row for each event."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.data.events.config import EVENT_TYPE
from lightning_ccf.data.events.likes import verdicts
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.features import levels_of
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.values import to_ids
from lightning_ccf.recommender.catalogue import Catalogue

Ids = str | int | Iterable[str | int]
_OWN_COLUMNS = ("item", "liked", "rating", "time")
_IDS_NAMED = 3
# The age of an earlier event would not fit into 64 bits of nanoseconds.
_YEAR_1900 = np.datetime64("1900", "ns").astype(np.int64)


def id_array(ids: Ids) -> pa.Array:
    """Ids as the reader spells them, so that 7, "7" and 7.0 are one id and "007" another."""
    if not isinstance(ids, pa.Array):
        texts = [str(each) for each in ([ids] if np.isscalar(ids) else ids)]  # type: ignore[union-attr]
        ids = pa.array(texts, pa.string())
        # Arrow's steps take a twentieth of a request, and change no such id.
        if all(map(str.isalnum, texts)):
            return ids
    spelled = to_ids(ids)
    if spelled.null_count:
        raise InputError("An id is empty. Remove it.")
    return spelled


def places_of(catalogue: Catalogue, ids: pa.Array, source: str) -> np.ndarray:
    """Each item's place in the catalogue. An unknown one gets -1, and a notice that names its `source`."""
    places = catalogue.indices_of_few(ids)
    if (places < 0).any():
        unknown = ids.filter(places < 0)
        examples = ", ".join(map(repr, unknown[:_IDS_NAMED].to_pylist()))
        say(
            f"Left out {len(unknown):,} of the {len(ids):,} items of {source}, unknown to the model: "
            f"{examples}",
            once=f"unknown items of {source}",
        )
    return places


def given_events(
    history: Any, liked: Sequence[bool] | None, context: Sequence[str], times: TimeParser
) -> pa.Table:
    """A table with `item`, and whichever of `liked`, `rating`, `time` and the `context` columns are given."""
    if not hasattr(history, "columns"):
        events = pa.table({"item": id_array(history)})
    else:
        events = pa.table(history.reset_index(drop=True) if hasattr(history, "reset_index") else history)
        known = [*_OWN_COLUMNS, *context]
        if "item" not in events.column_names or set(events.column_names) - set(known):
            raise InputError(
                f"The history has the columns {', '.join(events.column_names)}. It needs `item`, and this "
                f"model can read {', '.join(known[1:])} beside it."
            )
        events = events.set_column(
            events.column_names.index("item"), "item", id_array(events["item"].combine_chunks())
        )
    if "time" in events.column_names:
        moments = _moments(events["time"], times, "The history's time")
        events = events.set_column(events.column_names.index("time"), "time", [moments])
    if "liked" in events.column_names:
        if liked is not None:
            raise InputError("The history has a column `liked`, and `liked` is given too. Leave one out.")
        if events["liked"].null_count or not set(events["liked"].to_pylist()) <= {True, False}:
            raise InputError("Each value of the history's `liked` must be true or false.")
    if liked is not None and len(liked) != len(events):
        raise InputError(f"The history has {len(events)} items, and `liked` has {len(liked)} values.")
    return events if liked is None else events.append_column("liked", pa.array(np.asarray(liked, bool)))


def moment_of(time: Any, times: TimeParser) -> int:
    """A request's time, given as text, a number or a datetime."""
    return int(_moments(pa.array([str(time)]), times, "The time")[0])


def _moments(column: Any, times: TimeParser, what: str) -> np.ndarray:
    moments, missing, unreadable = times.parse(column)
    if len(bad := np.flatnonzero(missing | unreadable | (moments < _YEAR_1900))):
        raise InputError(
            f"{what} {column[bad[0]].as_py()!r} cannot be read. Write it as the log does, or as "
            "2024-03-15T14:30:00Z."
        )
    return moments


def as_sequences(events: pa.Table, items: np.ndarray, config: LogConfig) -> Sequences:
    """One nameless user's events. `items` are their places in the catalogue."""
    names, count = events.column_names, len(events)
    try:
        ratings = events["rating"].cast(pa.float32()).to_numpy() if "rating" in names else None
    except pa.ArrowException as error:
        raise InputError(f"A history's ratings must be numbers: {error}") from error
    types = events[EVENT_TYPE] if EVENT_TYPE in names else None
    liked = verdicts(config, np.ones(count, bool), ratings, types, {}).liked
    context = {name: to_ids(events[name]) for name in names if name not in _OWN_COLUMNS}
    return Sequences(
        pa.array([""]),
        np.zeros(1, np.uint64),
        np.array([0, count]),
        items,
        np.asarray(events["liked"], bool) if "liked" in names else liked,
        np.zeros(count, np.int8),
        ratings,
        times=events["time"].to_numpy() if "time" in names else None,
        context=pa.table(context) if context else None,
    )


def baskets_in_order(events: pa.Table, items: np.ndarray, is_one_basket: bool) -> np.ndarray:
    """The events' order, with those of one time sorted by their `items`, whatever the caller's."""
    if "time" not in events.column_names:
        return np.argsort(items, kind="stable") if is_one_basket else np.arange(len(items))
    keys = pa.table({"time": events["time"], "item": items})
    return np.asarray(pc.sort_indices(keys, [("time", "ascending"), ("item", "ascending")]), np.int64)


def with_basket(known: Sequences, basket: Sequences, now: int | None) -> Sequences:
    """One user's events, and then those of an open basket. Without times of its own, that is at `now`."""
    count = len(basket.items)

    def joined(name: str, missing: Any) -> Any:
        earlier, later = getattr(known, name), getattr(basket, name)
        if earlier is None:
            return None
        return np.concatenate([earlier, np.full(count, missing, earlier.dtype) if later is None else later])

    latest = None if known.times is None else known.times.max(initial=now or 0) + 1
    context = known.context
    if context is not None:
        given = basket.context or pa.table({context.column_names[0]: pa.nulls(count, pa.string())})
        context = pa.concat_tables([context, given], promote_options="default")
    return replace(
        known,
        offsets=known.offsets + np.array([0, count]),
        **{name: joined(name, np.nan) for name in ("items", "liked", "split", "ratings", "propensities")},
        randomized=joined("randomized", False),
        counted=None,
        times=joined("times", latest),
        context=context,
    )


def feature_row(features: Mapping[str, Any], columns: Mapping[str, Any]) -> pa.Table:
    """One user's features, as the prepared log would hold them. `columns` has the levels of each."""
    if not columns:
        raise InputError("This model reads no user features. Train it with data.user_features.")
    row = {
        name: to_ids(pa.array([None if value is None else str(value)], pa.string()))
        for name, value in features.items()
    }
    for name, value in row.items():
        if name not in columns:
            raise InputError(f"Users have no feature {name!r}. They have: {listing(list(columns))}.")
        if not value.null_count and not levels_of(value, columns[name])[0]:
            known = listing(columns[name].get("categories", ["numbers"]), 8)
            say(
                f"Warning: {name}={features[name]} is left out, since the model knows only {known}.",
                once=f"feature {name}",
            )
    return pa.table(row)
