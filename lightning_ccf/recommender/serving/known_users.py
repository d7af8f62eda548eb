"""Looking up users of the prepared log, request after request."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.data.log.keys import shard_of, user_keys
from lightning_ccf.data.log.sequences import Sequences, offsets_of
from lightning_ccf.data.reading.values import canonical
from lightning_ccf.recommender.catalogue import IndexedLog

# About 8 million events.
_SHARDS_KEPT = 32


class KnownUsers:
    """The shards that were read last stay in memory."""

    def __init__(self, log: IndexedLog) -> None:
        self._log = log
        self._shard = lru_cache(_SHARDS_KEPT)(self._read)

    def find(self, ids: pa.Array) -> Sequences:
        """In the order asked. A user whom the log lacks has no events, but may have features."""
        if not (spaced := canonical(ids)).equals(ids):
            # A stored log may hold the id as it is given here.
            is_known = np.diff(self._found(ids).offsets) > 0
            ids = pc.if_else(is_known, ids, spaced).unique()
        return self._found(ids)

    def read_ahead(self) -> None:
        for shard in range(min(self._log.log.shards, _SHARDS_KEPT)):
            self._shard(shard)

    def _found(self, ids: pa.Array) -> Sequences:
        keys = user_keys(ids)
        homes, parts = shard_of(keys, self._log.log.shards), []
        for shard in np.unique(homes).tolist() or [0]:
            asked, (users, places) = ids.filter(homes == shard), self._shard(shard)
            rows = np.array([places.get(each, -1) for each in asked.to_pylist()], np.int64)
            part = users.take(rows[rows >= 0])
            if (rows < 0).any():
                lengths = np.zeros(len(rows), np.int64)
                lengths[rows >= 0] = np.diff(part.offsets)
                features = self._log.log.user_features(shard, asked)
                part = replace(
                    part,
                    users=asked,
                    keys=keys[homes == shard],
                    offsets=offsets_of(lengths),
                    features=features,
                )
            parts.append(part)
        return (
            parts[0]
            if len(parts) == 1
            else Sequences.join(parts).take(np.argsort(np.argsort(homes, kind="stable")))
        )

    def _read(self, shard: int) -> tuple[Sequences, dict[str, int]]:
        users = replace(self._log.sequences(shard), groups=None)
        return users, {user: row for row, user in enumerate(users.users.to_pylist())}
