"""The items that a model can score, and logs read in terms of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.data.reading import values

# The most popular fifth of the trained items is the head, and the rest is the long tail.
_HEAD_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Catalogue:
    """`table` has `id`, and `events` and `likes` in training. Trained items come first, by falling count."""

    table: pa.Table

    @classmethod
    def of(
        cls, log: PreparedLog, inherited: "Catalogue | None" = None, counts: NDArray[np.integer] | None = None
    ) -> "Catalogue":
        """The log's trained and featured items, then those that only an earlier model knows.

        `counts` [2, the log's items] are events and likes, where more than the training split is trained on.
        """
        table = log.items()
        if counts is None:
            table = table.slice(0, log.featured_items)
        else:
            kept = np.flatnonzero((counts[0] > 0) | (np.arange(len(table)) < log.featured_items))
            kept = kept[np.argsort(-counts[0, kept], kind="stable")]
            table = pa.table([table["id"].take(kept), *counts[:, kept].astype(np.int64)], schema=table.schema)
        if inherited is not None:
            others = inherited.ids.filter(pc.invert(pc.is_in(inherited.ids, table["id"].combine_chunks())))
            none = np.zeros(len(others), np.int64)
            table = pa.concat_tables([table, pa.table([others, none, none], schema=table.schema)])
        return cls(table.combine_chunks())

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> pa.Array:
        return self.table["id"].combine_chunks()

    @cached_property
    def events(self) -> NDArray[np.int64]:
        return np.asarray(self.table["events"])

    @cached_property
    def trained(self) -> int:
        return int(np.count_nonzero(self.events))

    @property
    def head(self) -> int:
        return max(1, round(self.trained * _HEAD_SHARE))

    @cached_property
    def log_popularity(self) -> NDArray[np.float32]:
        """The log of each item's training likes, centred over the trained items."""
        counts = np.log1p(np.asarray(self.table["likes"]))
        return (counts - counts[: self.trained].mean()).astype(np.float32)

    @cached_property
    def like_rate(self) -> float:
        return float((np.asarray(self.table["likes"]).sum() + 1) / (self.events.sum() + 2))

    def knows_an_event(self, history: Sequences) -> NDArray[np.bool_]:
        """Flag the users who have an event on one of these items."""
        known = np.concatenate([[0], np.cumsum(history.items < len(self))])
        return np.diff(known[history.offsets]) > 0

    def propensities(self, items: NDArray[np.integer], power: float) -> NDArray[np.float64]:
        """An estimate from popularity. Items that training never saw count as seen once."""
        events = np.where(items < len(self), self.events[np.minimum(items, len(self) - 1)], 0)
        return (np.maximum(events, 1) / self.events[0]) ** power

    def indices_of_few(self, ids: pa.Array) -> NDArray[np.int64]:
        """As `indices`, for a server: the first call hashes the catalogue, and later ones do not read it."""
        places, spelled = self._places, values.canonical(ids.cast(pa.string()))
        pairs = zip(ids.to_pylist(), spelled.to_pylist(), strict=True)
        return np.array([places.get(given, places.get(same, -1)) for given, same in pairs], np.int64)

    @cached_property
    def _places(self) -> dict[str, int]:
        """By each id's canonical spelling too, since a stored model may hold another."""
        spellings = (values.canonical(self.ids.cast(pa.string())), self.ids)
        return {item: place for ids in spellings for place, item in enumerate(ids.to_pylist())}

    def indices(self, ids: pa.Array | Sequence[str]) -> NDArray[np.int64]:
        """-1 for an unknown id. The ids asked for are hashed, not the catalogue, so a request stays cheap."""
        asked = pc.dictionary_encode(ids if isinstance(ids, pa.Array) else pa.array(ids, pa.string()))
        matches = np.asarray(pc.index_in(self.ids, asked.dictionary).fill_null(-1))
        found = np.full(len(asked.dictionary), -1, np.int64)
        known = np.flatnonzero(matches >= 0)
        found[matches[known]] = known
        if (respelled := (found < 0) & values.matches(asked.dictionary, "[^[:ascii:]]")).any():
            found[respelled] = self.indices_of_few(asked.dictionary.filter(respelled))
        return found[np.asarray(asked.indices)]


class IndexedLog:
    """A prepared log whose items are numbered as a catalogue has them; unknown ones come past its end."""

    def __init__(self, log: PreparedLog, catalogue: Catalogue) -> None:
        self.log = log
        self._ids = log.items()["id"].combine_chunks()
        self._numbers: NDArray[Any] = np.arange(len(self._ids))
        # A model's own log begins with its catalogue. Hashing millions of ids takes seconds and gigabytes.
        if self._ids[: len(catalogue)].equals(catalogue.ids):
            self._numbers[len(catalogue) :] += len(catalogue)
        else:
            known = catalogue.indices(self._ids)
            self._numbers = np.where(known >= 0, known, len(catalogue) + self._numbers)
        self.catalogue = catalogue

    def sequences(self, shard: int, user_limit: int | None = None) -> Sequences:
        """With a limit, a fixed random sample of the shard's users."""
        users = self.log.sequences(shard)
        return self.renumbered(users.take(in_sample(users, user_limit)) if user_limit else users)

    def spread(self, featured: NDArray[Any]) -> NDArray[Any]:
        """An array with a row for each of the log's featured items, as one for each of the catalogue's."""
        rows = np.zeros((len(self.catalogue), *featured.shape[1:]), featured.dtype)
        rows[self.featured] = featured
        return rows

    @property
    def featured(self) -> NDArray[np.int64]:
        """The catalogue's numbers of the log's featured items."""
        return self._numbers[: self.log.featured_items]

    def ids(self, items: NDArray[np.integer]) -> pa.Array:
        size = len(self.catalogue)
        known = self.catalogue.ids.take(np.minimum(items, size - 1))
        return pc.if_else(items < size, known, self._ids.take(np.maximum(items - size, 0)))

    def renumbered(self, users: Sequences) -> Sequences:
        return replace(users, items=self._numbers[users.items])


def sample_limits(log: PreparedLog, users: int | None) -> dict[int, int | None]:
    """For a sample of about this many users: the shards to read, and how many users of each.

    Users are hashed to shards, so the first shards are a random sample already.
    """
    if users is None or users >= log.users:
        return dict.fromkeys(range(log.shards))
    shards = -(-users * log.shards // log.users)
    return dict.fromkeys(range(shards), -(-users // shards))


def in_sample(users: Sequences, limit: int | None) -> NDArray[np.bool_]:
    chosen = np.zeros(len(users), bool)
    chosen[np.argsort(mix(users.keys), kind="stable")[:limit]] = True
    return chosen
