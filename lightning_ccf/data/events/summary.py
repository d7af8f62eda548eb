"""What one pass over a log tells, in bounded memory."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.events.key_counts import KeyCounts
from lightning_ccf.data.events.reader import EventSource
from lightning_ccf.data.health import Census, doubt_about_likes, without_strays
from lightning_ccf.data.log.keys import user_keys

SHOWN_ROWS = 5
_EXACT_IDS = 2**23
_EXACT_PAIRS = 2**21


class RejectedTally:
    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self._first: list[dict[str, Any]] = []

    def add(self, rejected: pa.Table) -> None:
        for found in pc.value_counts(rejected["reason"]).to_pylist():
            wanted = max(SHOWN_ROWS - self.by_reason[found["values"]], 0)
            self._first += rejected.filter(pc.equal(rejected["reason"], found["values"]))[:wanted].to_pylist()
            self.by_reason[found["values"]] += found["counts"]

    def facts(self) -> dict[str, Any]:
        return {
            "rejected": self.by_reason.total(),
            "rejected_by_reason": dict(self.by_reason.most_common()),
            "first_rejected": self._first,
        }


def summarise(log: EventSource) -> dict[str, Any]:
    """The facts of the rows that training would keep."""
    census = Census()
    facts = _facts(log, census)
    if (sound := without_strays(log, census)) is not log:
        facts = _facts(sound, Census())
    return facts | {"problem": doubt_about_likes(log, census)}


def _facts(log: EventSource, census: Census) -> dict[str, Any]:
    users, items = KeyCounts(_EXACT_IDS), KeyCounts(_EXACT_IDS)
    folded_users, folded_items = KeyCounts(_EXACT_IDS), KeyCounts(_EXACT_IDS)
    pairs, moments = KeyCounts(_EXACT_PAIRS), KeyCounts(_EXACT_PAIRS)
    rejected, rows, likes = RejectedTally(), 0, 0
    first: list[dict[str, Any]] = []
    ranges: dict[str, list[Any]] = {}
    for block in log.scan():
        rejected.add(block.rejected)
        census.add(block)
        events = block.events
        user, item = user_keys(events["user"]), user_keys(events["item"])
        users.add(user)
        items.add(item)
        folded_users.add(_folded_keys(events["user"]))
        folded_items.add(_folded_keys(events["item"]))
        pairs.add(mix(user, item))
        if log.has_time:
            moments.add(mix(user, events["time"].to_numpy()))
        rows, likes = rows + len(events), likes + int(events["liked"].to_numpy().sum())
        first += events[: SHOWN_ROWS - len(first)].to_pylist()
        for name in {"time", "rating"} & set(events.column_names):
            ends = [
                end for end in pc.min_max(events[name]).as_py().values() if end is not None and end == end
            ]
            if ends := ends + ranges.get(name, []):
                ranges[name] = [min(ends), max(ends)]
    return {
        "rows": rows,
        "users": users.distinct,
        "items": items.distinct,
        "lookalike_users": users.distinct - folded_users.distinct if users.is_exact else None,
        "lookalike_items": items.distinct - folded_items.distinct if items.is_exact else None,
        "likes": likes,
        "ties": moments.shared if log.has_time else None,
        "repeats": pairs.repeats,
        "estimated": [
            name
            for name, counts in {"users": users, "items": items, "ties": moments, "repeats": pairs}.items()
            if not counts.is_exact
        ],
        **{
            f"{name}_range": [_shown(log, name, end) for end in ranges.get(name, ())] or None
            for name in ("time", "rating")
        },
        **rejected.facts(),
        "first_events": [
            {name: _shown(log, name, value) for name, value in event.items()} for event in first
        ],
    }


def _folded_keys(ids: pa.ChunkedArray) -> np.ndarray:
    """Equal for ids that differ only in case or character width."""
    return user_keys(pc.utf8_lower(pc.utf8_normalize(pc.unique(ids), "NFKC")))


def _shown(log: EventSource, name: str, value: Any) -> Any:
    if name == "time" and log.time_unit == "counter":
        return value / 10**9 if value % 10**9 else value // 10**9
    if name == "time":
        return str(np.datetime64(value, "ns")).rstrip("0").rstrip(".") + "Z"
    if isinstance(value, float):  # as the float32 that it is, and JSON has no NaN
        return None if np.isnan(value) else float(str(np.float32(value)))
    return value
