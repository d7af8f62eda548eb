"""Reads Excel workbooks with calamine. Each row becomes a line of CSV, and is read as one."""

import csv
import datetime
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from types import SimpleNamespace

import pyarrow as pa
import python_calamine as calamine

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.delimited import DelimitedLayout
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import SNIFFED_ROWS, Row, find_grid
from lightning_ccf.data.reading.leading_zeros import padded_cells
from lightning_ccf.data.reading.names import folded, is_usual, listing
from lightning_ccf.data.reading.text import Chunk

_CHUNK_ROWS = 10_000
_HEAD_ROWS = 1_000
_DAMAGE = (calamine.CalamineError, OSError, EOFError, KeyError, SyntaxError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, as a source of CSV lines."""

    file: InputFile
    title: str
    width: int

    def parts(self, layout: Layout) -> list[Part]:
        return [Part(layout)]

    def ends_within_a_line(self) -> bool:
        return False

    def chunks(self, part: Part) -> Iterator[Chunk]:
        as_line = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow
        with _opened(self.file) as (book, archive):
            padded = padded_cells(archive, self.title)
            rows = (_fitted(cells, self.width) for cells in _rows(book, self.title, self.width, padded))
            batches = iter(lambda: [as_line(cells) for cells in islice(rows, _CHUNK_ROWS)], [])
            yield from zip(count(1, _CHUNK_ROWS), map(pa.array, batches))


@contextmanager
def _opened(file: InputFile) -> Iterator[tuple[calamine.CalamineWorkbook, zipfile.ZipFile]]:
    with file.open_seekable() as stored:
        try:
            archive = zipfile.ZipFile(stored)
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(f"{file} is an archive or document, but no xlsx. Save it as xlsx or CSV.")
            file.check_unpacked_size(sum(entry.file_size for entry in archive.infolist()), stored.size())
            stored.seek(0)
            yield calamine.load_workbook(stored), archive
        except _DAMAGE as error:
            if "Cell limit" in str(error):
                raise InputError(
                    f"{file} has a sheet whose values span too many cells ({error}). "
                    "Clear the cells far outside the table, set data.sheet, or save the table as CSV."
                ) from error
            raise file.damaged(error) from error


def _rows(
    book: calamine.CalamineWorkbook, title: str, width: int, padded: dict[tuple[int, int], int]
) -> Iterator[list[str]]:
    """Yields the text of each row's first `width` cells, up to the last that holds a value."""
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    # Calamine starts at the sheet's first row, but at the first column that holds a value.
    _, left = sheet.start or (0, 0)
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for row, values in enumerate(rows):
        cells = [_text(value, padded.get((row, at), 0)) for at, value in enumerate(values[:width], left)]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _fitted(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _text(value: object, digits: int) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value)).zfill(digits)
    if type(value) is datetime.date:  # calamine drops a midnight, and a column should have one spelling
        return f"{value}T00:00:00"
    if isinstance(value, datetime.datetime | datetime.time):
        return value.isoformat()
    if isinstance(value, calamine.CellError):
        return value.value
    return str(value).strip().replace("\r\n", "\n").replace("\r", "\n")


def _head(book: calamine.CalamineWorkbook, title: str, config: SourceConfig) -> list[Row]:
    skipped, every_row = config.skip_rows or 0, _rows(book, title, config.max_columns + 1, {})
    first = islice(enumerate(every_row, 1), skipped, skipped + _HEAD_ROWS)
    rows = list(islice(((line, cells) for line, cells in first if any(cells)), SNIFFED_ROWS))
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, _fitted(cells, width)) for line, cells in rows]


def sniff_workbook(file: InputFile, known_names: Sequence[str]) -> DelimitedLayout | None:
    with _opened(file) as (book, _):
        heads = {title: _head(book, title, file.config) for title in _titles(book, file)}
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


def _titles(book: calamine.CalamineWorkbook, file: InputFile) -> list[str]:
    """The sheet that `data.sheet` names, or else all visible sheets."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    titles, wanted = [sheet.name for sheet in sheets], file.config.sheet
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    named = [title for title in titles if folded(title) == folded(str(wanted))]
    if chosen := named[:1] or [title for at, title in enumerate(titles) if str(at) == str(wanted)]:
        return chosen
    raise InputError(f"data.sheet is {wanted!r}, but the sheets of {file} are: {listing(titles)}.")
