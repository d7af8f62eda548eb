"""Many users' event sequences, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

_PER_EVENT = ("items", "liked", "split", "ratings", "propensities", "randomized", "times", "counted")
_PER_USER = ("groups", "features")


def offsets_of(lengths: ArrayLike) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Sequences:
    """User `u` owns the events `offsets[u]:offsets[u + 1]`, oldest first. Treat the arrays as read-only.

    Events keep the order of time, so `split` can fall along a sequence: under the random split, and at a
    randomized row. Those of a separate test log come last. NaN stands for an unknown rating or propensity.
    """

    users: pa.Array
    keys: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    items: NDArray[np.int32]
    liked: NDArray[np.bool_]
    split: NDArray[np.int8]
    ratings: NDArray[np.float32] | None = None
    propensities: NDArray[np.float32] | None = None
    groups: pa.Table | None = None
    times: NDArray[np.int64] | None = None  # in nanoseconds
    context: pa.Table | None = None  # a row of text for each event
    features: pa.Table | None = None  # a row of text for each user
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # what a model derives from the above
    counted: NDArray[np.bool_] | None = None  # False past a user's share of the log; None if all are counted
    moments: NDArray[np.int64] | None = (
        None  # when each user's list is asked for; None for the model's own time
    )
    randomized: NDArray[np.bool_] | None = None  # whether the item was shown at random

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def at_random(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.items), bool) if self.randomized is None else self.randomized

    def take(self, user_rows: ArrayLike) -> "Sequences":
        """These users, in this order."""
        rows = np.asarray(user_rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        events = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        tables = {name: table.take(rows) for name in _PER_USER if (table := getattr(self, name)) is not None}
        tables["moments"] = None if self.moments is None else self.moments[rows]
        return Sequences(self.users.take(rows), self.keys[rows], offsets, **tables, **self._at(events))

    def only(self, event_mask: NDArray[np.bool_]) -> "Sequences":
        """The same users, with fewer events."""
        return replace(self, offsets=offsets_of(event_mask)[self.offsets], **self._at(event_mask))

    def learned(self, through: int) -> "Sequences":
        """The events that a model may learn from and count, up to and including the split `through`."""
        return self.only((self.split <= through) & (True if self.counted is None else self.counted))

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """The users of one or more parts of the same log, one part after another."""
        per_event: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*_PER_EVENT, "moments")
            if getattr(parts[0], name) is not None
        }
        for name in ("context", *_PER_USER):
            if getattr(parts[0], name) is not None:
                per_event[name] = pa.concat_tables(getattr(part, name) for part in parts)
        per_event["fields"] = {
            name: np.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields
        }
        return cls(
            pa.concat_arrays([part.users for part in parts]),
            np.concatenate([part.keys for part in parts]),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            **per_event,
        )

    def _at(self, events: NDArray[Any]) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in _PER_EVENT}
        chosen: dict[str, Any] = {name: each[events] for name, each in columns.items() if each is not None}
        if self.context is not None:
            chosen["context"] = (self.context.filter if events.dtype == bool else self.context.take)(events)
        return chosen | {"fields": {name: each[events] for name, each in self.fields.items()}}
