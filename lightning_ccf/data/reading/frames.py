"""Tables in memory, written as Parquet so that they take the same road as files."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import PART_ROWS

_STAGED = "frame"


def is_frame(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return False
    return any(hasattr(value, mark) for mark in ("__arrow_c_stream__", "iter_batches"))


def stage_frame(frame: Any, folder: Location) -> str:
    """Write a pandas DataFrame, Arrow table or Ray data set under `folder`; return its `data.path`."""
    if not is_frame(frame):
        raise InputError(
            f"Cannot read a {type(frame).__name__}. Pass a path, a pandas DataFrame, an Arrow table "
            "or a Ray data set."
        )
    staged = folder / _STAGED
    staged.delete()
    if hasattr(frame, "iter_batches"):
        tables: Iterable[pa.Table] = _from_ray(frame)
    else:
        tables = [from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)]
    for number, table in enumerate(tables):
        with (staged / f"part-{number:05}.parquet").writer() as stream:
            pq.write_table(table.replace_schema_metadata(), stream, row_group_size=PART_ROWS // 4)
    if not staged.exists():
        raise InputError("The data set is empty: it has no rows.")
    return str(staged)


def _from_ray(dataset: Any) -> Iterator[pa.Table]:
    """Streamed through this process, since the folder may be on a disk that Ray's workers do not share."""
    options = dataset.context.execution_options
    # The order of the rows breaks ties in time, and Ray keeps it only when asked.
    before, options.preserve_order = options.preserve_order, True
    try:
        yield from dataset.iter_batches(batch_size=PART_ROWS, batch_format="pyarrow")
    finally:
        options.preserve_order = before


def from_pandas(frame: Any) -> pa.Table:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named_levels) if named_levels else frame
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of the DataFrame have one name: {', '.join(names)}. Rename one.")
    return pa.table([_from_series(series) for _, series in frame.items()], names)


def _from_series(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        texts = [None if gap else str(value) for value, gap in zip(series, series.isna(), strict=True)]
        return pa.array(texts, pa.string())
