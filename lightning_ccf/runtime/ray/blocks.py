"""Batches, and the pieces that they are made from, as the rows of an Arrow table.

A piece is any tree of dataclasses, mappings and sequences with NumPy arrays as its leaves. Each array goes
into the column that is named after its place in the tree, as a list of its own type. The column `layout`
holds the rest: the tree's classes, its plain values and the arrays' shapes.
"""

import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from ray import cloudpickle

_LAYOUT = "layout"


def to_block(pieces: Sequence[Any]) -> pa.Table:
    columns: dict[str, dict[int, np.ndarray]] = {}
    layouts = []
    for row, piece in enumerate(pieces):
        names = {}
        for path, array in _arrays(piece, ""):
            name = names[id(array)] = f"{path.lstrip('.')}:{array.dtype.name}"
            columns.setdefault(name, {})[row] = array
        layouts.append(_layout(piece, names))
    lists = {name: _list_column(arrays, len(pieces)) for name, arrays in columns.items()}
    return pa.table({_LAYOUT: pa.array(layouts, pa.large_binary()), **lists})


def from_block(block: pa.Table) -> list[Any]:
    columns = {}
    for name in block.column_names:
        if name != _LAYOUT:
            lists = block[name].combine_chunks()
            # One copy a column makes the arrays writable, as torch wants them.
            values = lists.values.to_numpy(zero_copy_only=False, writable=True)
            columns[name] = (values, lists.offsets.to_pylist())

    class Reader(pickle.Unpickler):
        row: int

        def persistent_load(self, place: tuple[str, tuple[int, ...]]) -> np.ndarray:
            values, offsets = columns[place[0]]
            return values[offsets[self.row] : offsets[self.row + 1]].reshape(place[1])

    pieces = []
    for row, layout in enumerate(block[_LAYOUT].to_pylist()):
        reader = Reader(io.BytesIO(layout))
        reader.row = row
        pieces.append(reader.load())
    return pieces


def _arrays(tree: Any, path: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(tree, np.ndarray):
        if tree.dtype.kind in "biuf":
            yield path, tree
    elif is_dataclass(tree) and not isinstance(tree, type):
        for field in fields(tree):
            yield from _arrays(getattr(tree, field.name), f"{path}.{field.name}")
    elif isinstance(tree, Mapping | list | tuple):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _arrays(branch, f"{path}.{key}")


def _layout(piece: Any, names: Mapping[int, str]) -> bytes:
    buffer = io.BytesIO()
    _Writer(buffer, names).dump(piece)
    return buffer.getvalue()


class _Writer(cloudpickle.CloudPickler):
    def __init__(self, buffer: io.BytesIO, names: Mapping[int, str]) -> None:
        super().__init__(buffer)
        self._names = names

    def persistent_id(self, value: Any) -> tuple[str, tuple[int, ...]] | None:
        return (self._names[id(value)], value.shape) if id(value) in self._names else None


def _list_column(arrays: Mapping[int, np.ndarray], rows: int) -> pa.Array:
    offsets = np.cumsum([0, *(arrays[row].size if row in arrays else 0 for row in range(rows))])
    return pa.LargeListArray.from_arrays(offsets, np.concatenate([a.ravel() for a in arrays.values()]))
