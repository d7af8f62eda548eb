"""Parquet, split by row groups."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.data.reading import blocks
from lightning_ccf.data.reading.blocks import Block, Layout, Part
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import distinct

PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class ParquetLayout(Layout):
    fields: tuple[str, ...]
    group_rows: tuple[int, ...]

    def parts(self) -> list[Part]:
        parts, start, first_row, rows = [], 0, 1, 0
        for group, count in enumerate(self.group_rows):
            if rows and rows + count > blocks.PART_ROWS:
                parts.append(Part(self, start, group, first_row))
                start, first_row, rows = group, first_row + rows, 0
            rows += count
        return [*parts, Part(self, start, len(self.group_rows), first_row)]

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        fields, row = [self.fields[position] for position in positions], part.first_line
        groups = range(len(self.group_rows))[part.start : part.stop]
        rows = min(blocks.BLOCK_ROWS, _BLOCK_CELLS // max(len(fields), 1))
        with _opened(self.file) as parquet:
            for batch in parquet.iter_batches(rows, groups, fields, use_threads=False) if groups else ():
                table = pa.Table.from_batches([batch]).select(fields).replace_schema_metadata()
                yield Block(table, str(self.file), row + np.arange(len(table)))
                row += len(table)


@contextmanager
def _opened(file: InputFile) -> Iterator[pq.ParquetFile]:
    # This teaches Arrow the periods and intervals of pandas; it would read a period as a bare number.
    pa.array(pd.PeriodIndex([], freq="D"))
    with file.open_seekable() as raw:
        try:
            yield pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise file.damaged(error) from error


def sniff_parquet(file: InputFile) -> ParquetLayout | None:
    with _opened(file) as parquet:
        names, metadata = parquet.schema_arrow.names, parquet.metadata
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    fields = tuple(name for name in names if not PANDAS_INDEX.fullmatch(name))
    if not fields:
        return None
    if len(set(fields)) < len(fields):
        raise file.damaged("two columns have one name")
    guesses = [Guess("data.header", None, "the pandas index is left out")] if len(fields) < len(names) else []
    # Parquet's own figure is for encoded pages, which can be far smaller than the values.
    size = max(
        sum(group.total_byte_size for group in groups), blocks.BYTES_A_CELL * len(fields) * metadata.num_rows
    )
    rows = tuple(group.num_rows for group in groups)
    return ParquetLayout(file, distinct(fields), len(fields), size, guesses, fields, rows)
