"""Tables in memory, written as Parquet so that they take the same road as files."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import PART_ROWS
from lightning_ccf.data.reading.names import distinct, position_of
from lightning_ccf.data.reading.parquet import PANDAS_INDEX
from lightning_ccf.data.reading.values import Column, plain

_STAGED = "frame"
# Takes a table, a function that writes one of its parts to a file, and the folder for those files.
Writer = Callable[[Any, Callable[[pa.Table, Location], None], Location], None]


def stage_frame(
    frame: Any, folder: Location, ignored: Sequence[str | int] = (), by: Writer | None = None
) -> str:
    """Write a pandas or Polars frame or an Arrow table under `folder`, and return its path.

    The `ignored` columns, by name or position, keep their place and lose their values. `by` writes a table
    that this process does not hold.
    """
    if by is None and not any(hasattr(frame, mark) for mark in ("__arrow_c_stream__", "collect_schema")):
        raise InputError(
            f"Cannot read a {type(frame).__name__}. Pass a path, a pandas or Polars DataFrame, an Arrow "
            "table or a Ray data set."
        )
    staged = folder / _STAGED
    staged.delete()
    if by is None:
        _write_part(ignored, to_table(frame), staged / "part-00000.parquet")
    else:
        by(frame, partial(_write_part, ignored), staged)
    if not staged.exists():
        raise InputError("The data set is empty: it has no rows.")
    return str(staged)


def _write_part(ignored: Sequence[str | int], table: pa.Table, file: Location) -> None:
    places = [at for at, name in enumerate(table.column_names) if not PANDAS_INDEX.fullmatch(name)]
    for column in ignored:
        if (at := position_of(str(column), distinct(table.select(places).column_names))) is not None:
            name = table.column_names[places[at]]
            table = table.set_column(places[at], name, pa.nulls(len(table), pa.string()))
    with file.writer() as stream:
        pq.write_table(table.replace_schema_metadata(), stream, row_group_size=PART_ROWS // 4)


def to_table(frame: Any) -> pa.Table:
    """A pandas or Polars frame, or whatever `pyarrow.table` takes, in types that Parquet can hold."""
    if hasattr(frame, "iloc"):
        return from_pandas(frame)
    if hasattr(frame, "collect_schema"):  # Polars, lazy or not
        frame = frame.lazy().collect()
        return pa.table({series.name: _from_polars(series) for series in frame})
    table = pa.table(frame)
    return pa.table([_storable(column) for column in table.columns], table.column_names)


def from_pandas(frame: Any) -> pa.Table:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named_levels) if named_levels else frame
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of the DataFrame have one name: {', '.join(names)}. Rename one.")
    return pa.table([_from_pandas(series) for _, series in frame.items()], names)


def _from_pandas(series: Any) -> Column:
    try:
        return _storable(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types, sparse, or integers past 64 bits
        texts = [None if gap else str(value) for value, gap in zip(series, series.isna(), strict=True)]
        return pa.array(texts, pa.string())


def _from_polars(series: Any) -> Column:
    if series.dtype.is_object() or str(series.dtype).endswith("Int128"):  # Arrow has neither
        return pa.array([None if value is None else str(value) for value in series], pa.string())
    return _storable(series.to_arrow())


def _storable(column: Column) -> Column:
    """Parquet holds no categories of intervals (`pandas.cut`) or of views, and no empty record."""
    kind = column.type
    if pa.types.is_dictionary(kind) and (
        isinstance(kind.value_type, pa.BaseExtensionType) or pa.types.is_string_view(kind.value_type)
    ):
        return plain(column).dictionary_encode()
    return pa.nulls(len(column)) if kind == pa.struct([]) else column
