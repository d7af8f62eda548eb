"""The hash that assigns users to shards. It is part of the stored format, so it must never change."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix

PREFIX_BITS = 16
PREFIXES = 1 << PREFIX_BITS
_WORD = 8
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], np.uint64)


def user_keys(users: pa.Array | pa.ChunkedArray) -> NDArray[np.uint64]:
    """Starting from an id's length in UTF-8 bytes, `mix` in each of its little-endian 8-byte words."""
    if isinstance(users, pa.ChunkedArray):
        return np.concatenate([np.zeros(0, np.uint64), *map(user_keys, users.chunks)])
    if not len(users):
        return np.zeros(0, np.uint64)
    users = users.cast(pa.large_string())
    _, offset_buffer, text_buffer = users.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[users.offset : users.offset + len(users) + 1]
    text = np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    padded = np.concatenate([text, np.zeros(_WORD, np.uint8)])
    word_at = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))

    start, left = offsets[:-1] - offsets[0], np.diff(offsets)
    keys = mix(left, word_at[start] & _FIRST_BYTES[np.minimum(left, _WORD)])
    rows = np.arange(len(keys))
    while (longer := left > _WORD).any():
        rows, start, left = rows[longer], start[longer] + _WORD, left[longer] - _WORD
        keys[rows] = mix(keys[rows], word_at[start] & _FIRST_BYTES[np.minimum(left, _WORD)])
    return keys


def words_of(table: pa.Table) -> list[NDArray[Any]]:
    """Each column as whole numbers for `mix`, in the order of the columns' names."""
    words = []
    for name in sorted(table.column_names):
        column = table[name]
        if pa.types.is_string(column.type):
            words.append(user_keys(column.fill_null("")))
        else:
            values = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()
            words.append(np.nan_to_num(values).view(np.int32) if values.dtype == np.float32 else values)
    return words


def prefixes(keys: NDArray[np.uint64]) -> NDArray[np.uint16]:
    return (keys >> np.uint64(64 - PREFIX_BITS)).astype(np.uint16)


def shard_of(keys: NDArray[np.uint64], shards: int) -> NDArray[np.int64]:
    """Shards are equal, consecutive ranges of the keys' prefixes."""
    return (prefixes(keys).astype(np.int64) * shards) >> PREFIX_BITS


def first_prefix(shard: int, shards: int) -> int:
    return -(-shard * PREFIXES // shards)
