"""Excel workbooks. Cells become text, and the table is found as in a CSV."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Block, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import InputFile, check_unpacked_size, damaged
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import Grid, Row, find_grid, is_total
from lightning_ccf.data.reading.names import folded, is_usual, listing
from lightning_ccf.data.reading.rejections import TOTAL_ROW, rejected_rows
from lightning_ccf.data.reading.streams import open_seekable

_BLOCK_ROWS = 10_000
_DAMAGE = (OSError, EOFError, KeyError, SyntaxError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class WorkbookLayout:
    file: InputFile
    config: SourceConfig
    sheet: str
    grid: Grid
    size: int
    guesses: tuple[Guess, ...]

    @property
    def names(self) -> Sequence[str] | None:
        return self.grid.names

    @property
    def width(self) -> int:
        return len(self.grid.kept)

    def parts(self) -> list[Part]:
        return [Part(self)]

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        with _opened(self.file, self.config) as book:
            rows = _rows(book[self.sheet], self.grid.first_line)
            batch, after = list(islice(rows, _BLOCK_ROWS)), self.grid.first_line - 1
            while following := list(islice(rows, _BLOCK_ROWS)):
                yield self._block(batch, [], positions, after)
                batch, after = following, batch[-1][0]
        totals = [batch.pop()] if batch and self.width > 1 and is_total(batch[-1][1]) else []
        yield self._block(batch, totals, positions, after)

    def _block(self, rows: list[Row], totals: list[Row], positions: Sequence[int], after: int) -> Block:
        cells, file = [self.grid.kept[position] for position in positions], str(self.file)
        columns = {
            str(c): pa.array([row[c] if c < len(row) else "" for _, row in rows], pa.string()) for c in cells
        }
        rejected = rejected_rows(
            file, [line for line, _ in totals], TOTAL_ROW, [",".join(row) for _, row in totals]
        )
        lines = np.array([line for line, _ in rows], np.int64)
        empty = np.setdiff1d(np.arange(after + 1, lines.max(initial=0)), lines)
        return Block(pa.table(columns), file, lines, rejected, next(iter(empty.tolist()), None))


@contextmanager
def _opened(file: InputFile, config: SourceConfig) -> Iterator[Any]:
    import openpyxl

    with open_seekable(file, config) as raw:
        try:
            entries = zipfile.ZipFile(raw).infolist()
            if not any(entry.filename == "xl/workbook.xml" for entry in entries):
                raise InputError(f"{file} is an archive or document, but no xlsx. Save it as xlsx or CSV.")
            check_unpacked_size(file, config, sum(entry.file_size for entry in entries), raw.size())
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                book = openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)
            yield book
        except InputError:
            raise
        except _DAMAGE as error:
            raise damaged(file, error) from error


def _rows(sheet: Any, first: int) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
    for line, row in enumerate(sheet.iter_rows(min_row=first), first):
        if any(cells := [_text(cell) for cell in row]):
            yield line, cells


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return str(value).strip()


def sniff_workbook(
    file: InputFile, config: SourceConfig, known_names: Sequence[str]
) -> WorkbookLayout | None:
    with _opened(file, config) as book:
        sheets = [
            sheet for sheet in book.worksheets if config.sheet is not None or sheet.sheet_state == "visible"
        ]
        if config.sheet is not None:
            sheets = [sheets[_sheet_position(config.sheet, [sheet.title for sheet in sheets], file)]]
        heads = {
            sheet.title: list(islice(_rows(sheet, 1 + (config.skip_rows or 0)), 200)) for sheet in sheets
        }
    grids = {title: find_grid(_padded(rows), config, known_names) for title, rows in heads.items() if rows}
    if not grids:
        return None
    tables = [title for title, grid in grids.items() if len(grid.kept) > 1 and len(heads[title]) > 1]
    logs = [title for title in tables if sum(map(is_usual, grids[title].names or ())) > 1]
    title, *others = logs or tables or grids
    if others:
        raise InputError(
            f"{file} has several tables: {listing([title, *others])}. Choose one with data.sheet."
        )
    guesses = [Guess("data.sheet", title, "no other sheet holds such a table")] if len(grids) > 1 else []
    grid = grids[title]
    return WorkbookLayout(file, config, title, grid, file.stored_size, (*guesses, *grid.guesses))


def _padded(rows: list[Row]) -> list[Row]:
    width = max(len(cells) for _, cells in rows)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _sheet_position(wanted: int | str, titles: list[str], file: InputFile) -> int:
    for position, title in enumerate(titles):
        if folded(title) == folded(str(wanted)):
            return position
    if str(wanted).isdecimal() and int(wanted) < len(titles):
        return int(wanted)
    raise InputError(f"data.sheet is {wanted!r}, but the sheets of {file} are: {listing(titles)}.")
