"""Columns laid end to end. A call for each of thousands of short columns would make a request slow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.data.reading.values import Column, plain

Name = TypeVar("Name", str, int)

# Long columns gain nothing from being joined, and one odd cell would slow all of them.
_MOST_CELLS = 16_384
# Types that their id tells in full.
_ALIASES = "null bool int8 int16 int32 int64 uint8 float32 float64 string large_string"
_SIMPLE = {pa.type_for_alias(alias).id for alias in _ALIASES.split()}
_ENCODED = {pa.dictionary(pa.int8(), pa.string()).id, pa.string_view().id}


def joined(columns: Mapping[Name, Column]) -> Iterator[tuple[list[Name], Column]]:
    """Equally long columns in groups of one type: the names of each group, and its cells."""
    by_type: dict[int | tuple[Name], list[tuple[Name, Column]]] = {}
    for name, column in columns.items():
        if (kind := column.type.id) in _ENCODED:
            kind = (column := plain(column)).type.id
        by_type.setdefault(kind if kind in _SIMPLE else (name,), []).append((name, column))
    for group in by_type.values():
        size = max(1, _MOST_CELLS // max(len(group[0][1]), 1))
        for at in range(0, len(group), size):
            names, own = zip(*group[at : at + size], strict=True)
            yield list(names), own[0] if len(own) == 1 else pa.concat_arrays(list(map(_whole, own)))


def parted(cells: pa.Array, names: Sequence[str]) -> dict[str, pa.Array]:
    """The reverse of `joined`, for one group."""
    rows = len(cells) // len(names)
    return {name: cells.slice(at * rows, rows) for at, name in enumerate(names)}


def converted(columns: Mapping[str, Column], convert: Callable[[Column], pa.Array]) -> dict[str, pa.Array]:
    """`convert` must treat each cell by itself."""
    return {n: own for names, cells in joined(columns) for n, own in parted(convert(cells), names).items()}


def _whole(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_of(table: pa.Table, names: Sequence[str]) -> NDArray[np.float64]:
    """Columns of float64 as `[rows, columns]`, with NaN for a gap."""
    if not (names and len(table)):
        return np.zeros((len(table), len(names)))
    [batch] = table.select(names).combine_chunks().to_batches()
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False), np.float64)
