"""Reading a prepared interaction log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError, UnusableFileError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.config import CONTEXT_PREFIX, ORIGIN
from lightning_ccf.data.log import layout
from lightning_ccf.data.log.keys import shard_of, user_keys
from lightning_ccf.data.log.layout import TEST, TRAIN, VALIDATION
from lightning_ccf.data.log.sequences import Sequences, offsets_of
from lightning_ccf.store.formats import PREPARED

__all__ = ["TEST", "TRAIN", "VALIDATION", "PreparedLog", "Sequences"]

# About 30 million events.
_HELD_BYTES = 2**28
_COUNTS = ("users", "shards", "trained_items", "featured_items")
_FLAGS = ("has_time", "has_rating", "has_propensity", "has_dislikes", "randomized_test")
_REQUIRED = {
    **dict.fromkeys((*_COUNTS, "items"), int),
    **dict.fromkeys(_FLAGS, bool),
    **dict.fromkeys(("item_features", "user_groups"), list),
}


@dataclass(frozen=True)
class PreparedLog:
    """Holds only the manifest, so it is cheap to send; every method reads from storage.

    An item's index is its row in `items()`: first the `trained_items` that training saw, most frequent
    first; then, up to `featured_items`, the others that have features; then the rest.
    """

    location: Location
    manifest: dict[str, Any]
    users: int
    shards: int
    trained_items: int
    featured_items: int
    has_time: bool
    has_rating: bool
    has_propensity: bool
    has_dislikes: bool
    randomized_test: bool
    # Of a pinned log: the bytes of some files, and the size and time of every file.
    held: Mapping[str, bytes] = field(default_factory=dict)
    stamps: Mapping[str, tuple[int, int]] | None = None

    @classmethod
    def open(cls, location: Location) -> "PreparedLog":
        location = Location.of(location)
        manifest = PREPARED.read_manifest(location)
        if manifest.get("task") != "recommender":
            raise InputError(
                f"The data at {location} was prepared for the task {manifest.get('task')}, "
                "and a recommender needs an interaction log. Point data.path at one."
            )
        for key, kind in _REQUIRED.items():
            if not isinstance(manifest.get(key), kind):
                raise PREPARED.damaged(location, f"its manifest has no valid `{key}`")
        present = {f"{layout.SHARDS}/{file.name}" for file in (location / layout.SHARDS).children()}
        for shard in range(manifest["shards"]):
            for name in (layout.users_file(shard), layout.events_file(shard)):
                if name not in present:
                    raise PREPARED.damaged(location, f"{name} is missing")
        return cls(location, manifest, **{key: manifest[key] for key in (*_COUNTS, *_FLAGS)})

    def pinned(self) -> "PreparedLog":
        """A log that goes on giving this data, or else fails, whatever is later put at its place."""
        infos = {f.address.removeprefix(f"{self.location}/"): f.info() for f in self.location.children(True)}
        stamps = {
            name: (info.size, info.mtime_ns) for name, info in infos.items() if name.endswith(".parquet")
        }
        sizes = accumulate(size for size, _ in stamps.values())
        fitting = [name for name, total in zip(stamps, sizes, strict=True) if total <= _HELD_BYTES]
        return replace(
            self, held={name: (self.location / name).read_bytes() for name in fitting}, stamps=stamps
        )

    @property
    def context(self) -> list[str]:
        """The names of the events' further columns."""
        return self.manifest["context"]

    @property
    def randomized(self) -> list[list[int]] | None:
        """For each split, how many of the rows that `data.randomized` marks are no likes, and likes."""
        return self.manifest.get("randomized")

    def items(self) -> pa.Table:
        """`id`, and the `events` and `likes` among the training rows."""
        return self._read(layout.ITEMS, ["id", "events", "likes"], self.manifest["items"]).combine_chunks()

    def item_features(self) -> NDArray[np.float32] | None:
        """[featured_items, features]; the manifest's `item_features` names the columns."""
        if not self.manifest["item_features"]:
            return None
        table = self._read(layout.ITEM_FEATURES, None, self.featured_items)
        return np.stack([column.to_numpy() for column in table.columns], axis=1)

    def item_codes(self) -> NDArray[np.int32] | None:
        """[featured_items, slots]: numbers from 1 to the manifest's `item_codes`, and 0 in an empty slot."""
        if not self.manifest["item_codes"]:
            return None
        table = self._read(layout.ITEM_CODES, None, self.featured_items)
        return np.stack([column.to_numpy() for column in table.columns], axis=1)

    def item_attributes(self) -> pa.Table | None:
        """The featured items' ids, and then the item table's own columns as text."""
        if not self.manifest["item_attributes"]:
            return None
        return self._read(layout.ITEM_ATTRIBUTES, None, self.featured_items)

    def user_features(self, shard: int, users: pa.Array) -> pa.Table | None:
        """A row for each of these users of the shard, who need have no events. Others get nulls."""
        if not (names := self.manifest["user_features"]):
            return None
        columns = [layout.GROUP_PREFIX + name for name in names]
        table = self._read(layout.features_file(shard), ["user", *columns])
        rows = pc.index_in(users, table["user"].combine_chunks())
        return table.select(columns).rename_columns(names).take(rows)

    def train_lengths(self, shard: int) -> NDArray[np.int64]:
        """Training events of each user, in the order of `sequences(shard)`."""
        return np.array(self._read(layout.users_file(shard), ["train_events"])["train_events"])

    def sequences(self, shard: int) -> Sequences:
        names = self.manifest["user_groups"]
        group_columns = [layout.GROUP_PREFIX + name for name in names]
        users = self._read(layout.users_file(shard), ["user", "key", "events", *group_columns])
        offsets = offsets_of(users["events"].to_numpy())
        columns = {"items": "item", "liked": "liked", "split": "split"}
        if self.has_rating:
            columns["ratings"] = "rating"
        if self.has_propensity:
            columns["propensities"] = "propensity"
        if self.randomized:
            columns["randomized"] = "randomized"
        if self.has_time:
            columns["times"] = "time"
        if self.manifest["uncounted"]:
            columns["counted"] = "counted"
        context = [CONTEXT_PREFIX + name for name in self.context]
        events = self._read(layout.events_file(shard), [*columns.values(), *context], int(offsets[-1]))
        per_event: dict[str, Any] = {name: np.array(events[column]) for name, column in columns.items()}
        if self.has_time and events["time"].null_count:
            per_event["times"] = _with_gaps_filled(events["time"])
        if self.randomized:
            per_event["randomized"] = np.array(events["randomized"].fill_null(False))
        if context:
            per_event["context"] = events.select(context).rename_columns(self.context).combine_chunks()
        groups = users.select(group_columns).rename_columns(names) if names else None
        keys = np.array(users["key"])
        ids = users["user"].combine_chunks()
        return Sequences(
            ids, keys, offsets, groups=groups, features=self.user_features(shard, ids), **per_event
        )

    def origins(self, shard: int) -> pa.ChunkedArray:
        """For each of the shard's events, the hash of the manifest's `other_columns` in its source row."""
        return self._read(layout.events_file(shard), [ORIGIN])[ORIGIN]

    def find(self, users: pa.Array | Sequence[str]) -> Sequences:
        """Those of the users that the log has, each once, in the order asked."""
        if not isinstance(users, pa.Array | pa.ChunkedArray):
            users = pa.array(users, pa.string())
        wanted = pc.unique(users.cast(pa.string())).drop_null()
        homes = shard_of(user_keys(wanted), self.shards)
        parts = []
        for shard in np.unique(homes).tolist() or [0]:
            held = self.sequences(shard)
            parts.append(held.take(_rows_of(wanted.filter(homes == shard), held.users)))
        found = Sequences.join(parts)
        return found.take(_rows_of(wanted, found.users))

    def _read(self, name: str, columns: list[str] | None, rows: int | None = None) -> pa.Table:
        file = self.location / name
        if self.stamps is None and file.is_local and not file.exists():
            raise PREPARED.damaged(self.location, f"{name} is missing")
        with pa.BufferReader(self.held[name]) if name in self.held else file.open() as stream:
            is_watched = self.stamps is not None and name not in self.held
            if is_watched and (stream.size(), file.info().mtime_ns) != (self.stamps or {}).get(name):
                raise UnusableFileError(
                    f"{self.location} was replaced after its run was loaded. Load the run again."
                )
            try:
                parquet = pq.ParquetFile(stream, page_checksum_verification=True)
                table = parquet.read(columns, use_threads=False)
            except (pa.ArrowException, OSError) as error:
                raise PREPARED.damaged(self.location, f"{name} cannot be read ({error})") from error
        if (columns and table.column_names != columns) or rows not in (None, len(table)):
            raise PREPARED.damaged(self.location, f"{name} does not match the other files")
        return table


def _with_gaps_filled(times: pa.ChunkedArray) -> NDArray[np.int64]:
    """A separate test log may have no times. Its events are then as late as the shard's latest."""
    return np.array(times.fill_null(pc.max(times).as_py() or 0))


def _rows_of(wanted: pa.Array, users: pa.Array) -> NDArray[np.int32]:
    return pc.index_in(wanted, users).drop_null().to_numpy()
