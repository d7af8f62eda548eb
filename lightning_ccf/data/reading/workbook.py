"""Excel workbooks. Each row becomes a line of CSV, and is read as one."""

import csv
import datetime
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.delimited import DelimitedLayout
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import SNIFFED_ROWS, Row, find_grid
from lightning_ccf.data.reading.names import folded, is_usual, listing
from lightning_ccf.data.reading.text import Chunk

_CHUNK_ROWS = 10_000
_HEAD_ROWS = 1_000
_DAMAGE = (OSError, EOFError, KeyError, SyntaxError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Sheet:
    file: InputFile
    title: str
    width: int

    def parts(self, layout: Layout) -> list[Part]:
        return [Part(layout)]

    def ends_within_a_line(self) -> bool:
        return False

    def chunks(self, part: Part) -> Iterator[Chunk]:
        as_line = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow
        with _opened(self.file) as book:
            rows = (_fitted(cells, self.width) for cells in _rows(book[self.title], self.width))
            batches = iter(lambda: [as_line(cells) for cells in islice(rows, _CHUNK_ROWS)], [])
            yield from zip(count(1, _CHUNK_ROWS), map(pa.array, batches))


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    import openpyxl

    with file.open_seekable() as stored:
        try:
            entries = zipfile.ZipFile(stored).infolist()
            if not any(entry.filename == "xl/workbook.xml" for entry in entries):
                raise InputError(f"{file} is an archive or document, but no xlsx. Save it as xlsx or CSV.")
            file.check_unpacked_size(sum(entry.file_size for entry in entries), stored.size())
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                book = openpyxl.load_workbook(stored, read_only=True, data_only=True, keep_links=False)
            yield book
        except InputError:
            raise
        except _DAMAGE as error:
            raise file.damaged(error) from error


def _rows(sheet: Any, width: int) -> Iterator[list[str]]:
    """Each row's first `width` cells, up to the last that holds a value. Formatting alone makes no cell."""
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
    for row in sheet.iter_rows(min_row=1, max_col=width):
        last = max((cell.column for cell in row if cell.value is not None), default=0)
        yield [_text(cell) for cell in row[:last]]


def _fitted(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value).strip().replace("\r\n", "\n").replace("\r", "\n")


def _head(sheet: Any, config: SourceConfig) -> list[Row]:
    skipped = config.skip_rows or 0
    first = islice(enumerate(_rows(sheet, config.max_columns + 1), 1), skipped, skipped + _HEAD_ROWS)
    rows = list(islice(((line, cells) for line, cells in first if any(cells)), SNIFFED_ROWS))
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, _fitted(cells, width)) for line, cells in rows]


def sniff_workbook(file: InputFile, known_names: Sequence[str]) -> DelimitedLayout | None:
    with _opened(file) as book:
        heads = {sheet.title: _head(sheet, file.config) for sheet in _sheets(book, file)}
    grids = {title: find_grid(rows, file, known_names) for title, rows in heads.items() if rows}
    if not grids:
        return None
    tables = [title for title, grid in grids.items() if len(grid.kept) > 1 and len(heads[title]) > 1]
    logs = [title for title in tables if sum(map(is_usual, grids[title].names or ())) > 1]
    title, *others = found = list(logs or tables or grids)
    if others:
        raise InputError(f"{file} has several tables: {listing(found)}. Choose one with data.sheet.")
    grid, sheet = grids[title], Sheet(file, title, grids[title].cells)
    guesses = [Guess("data.sheet", title, "no other sheet holds such a table")] if len(grids) > 1 else []
    guesses += grid.guesses
    return DelimitedLayout(
        file, grid.names, len(grid.kept), file.stored_size, guesses, sheet, ",", grid, None
    )


def _sheets(book: Any, file: InputFile) -> list[Any]:
    sheets, wanted = book.worksheets, file.config.sheet
    if wanted is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    named = [sheet for sheet in sheets if folded(sheet.title) == folded(str(wanted))]
    if chosen := named[:1] or [sheet for at, sheet in enumerate(sheets) if str(at) == str(wanted)]:
        return chosen
    raise InputError(f"data.sheet is {wanted!r}, but the sheets of {file} are: {listing(book.sheetnames)}.")
