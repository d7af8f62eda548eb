"""Which separator a text file uses, and its records as the `csv` module splits them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from lightning_ccf.data.reading.config import SEPARATOR_NAMES, WHITESPACE
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import Row
from lightning_ccf.data.reading.names import is_usual

STAND_IN = "\x1f"  # parsers take one byte as the separator
_CANDIDATES = ("::", "\t", ";", "|", ",", WHITESPACE)  # the earlier wins a tie
_SNIFFED_CELLS = 50_000
_BADLY_CUT = re.compile(r'::|[\t;|"]|(?<!\d),|,(?!\d)|,.*,|^[-\d.]+( +[-\d.,]+)+$')


def records(
    lines: Sequence[str], starts: Iterable[int], separator: str, width: int = 0
) -> Iterator[tuple[int, int, list[str] | None]]:
    """For each of the `starts` that no earlier record covers: it, the line after its record, and the cells.

    A quoted field may hold line breaks if it closes properly, in a row of at least `width` cells.
    Otherwise the quote is a stray one, which costs its own line and no other: the cells are None.
    """
    delimiter = " " if separator == WHITESPACE else separator if len(separator) == 1 else STAND_IN
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
    elif delimiter == STAND_IN:
        lines = [line.replace(separator, STAND_IN) for line in lines]
    strict = csv.reader((), delimiter=delimiter, skipinitialspace=True, strict=True).dialect
    stop = 0
    for start in starts:
        if start < stop:
            continue
        cells, reader = None, csv.reader(map(lines.__getitem__, range(start, len(lines))), strict)
        with suppress(csv.Error):
            cells = next(reader)
        stop = start + reader.line_num
        if cells is None or (stop > start + 1 and (len(cells) < width or lines[start].count('"') % 2 == 0)):
            cells, stop = next(csv.reader([lines[start]], strict, strict=False)), start + 1
            cells = None if cells[-1].endswith("\n") else cells  # the line ends inside quotes
        if cells and delimiter == STAND_IN:
            cells = [cell.replace(STAND_IN, separator) for cell in cells]
        yield start, stop, cells


def first_rows(lines: Sequence[str], skipped: int, separator: str, most: int) -> list[Row]:
    rows: list[Row] = []
    size = 0
    for start, _, cells in records(lines, range(skipped, len(lines)), separator):
        # A line with a stray quote may be a title, or the row that the table starts with.
        cells = lines[start].split(None if separator == WHITESPACE else separator) if cells is None else cells
        if any(cells := [cell.strip() for cell in cells]):
            rows.append((start + 1, cells))
        if len(rows) == most or (size := size + len(cells)) > _SNIFFED_CELLS:
            break
    return rows


def guess_separator(lines: Sequence[str], skipped: int) -> tuple[str, Guess]:
    text = "".join(lines[skipped:])
    present = [mark for mark in _CANDIDATES if mark.replace(WHITESPACE, " ") in text]
    scores = {mark: _score(first_rows(lines, skipped, mark, 100), mark) for mark in present}
    best = max(scores, key=lambda candidate: scores[candidate], default=None)
    if best is None or not scores[best]:
        return "\t", Guess("data.separator", None, "nothing splits the lines evenly, so there is one column")
    name = {mark: name for name, mark in SEPARATOR_NAMES.items()}.get(best, best)
    return best, Guess("data.separator", name, "it splits the first lines most evenly")


def _score(rows: Sequence[Row], separator: str) -> float:
    """High when the rows have one width, no cell still holds a separator, and a header comes apart."""
    table = [cells for _, cells in rows]
    widths = Counter(len(cells) for cells in reversed(table) if len(cells) > 1)
    if not widths:
        return 0
    width, count = widths.most_common(1)[0]
    even = count / len(table)
    named = any(len(cells) > 1 and all(map(is_usual, cells[:2])) for cells in table[:1]) or any(
        len(cells) == width and sum(map(is_usual, cells[:200])) > 1 for cells in table[:40]
    )
    if separator == WHITESPACE and (is_usual(" ".join(table[0][:5])) or (even < 0.7 and not named)):
        return 0  # one column of names with spaces in them
    if even < 0.5 and not named and any(len(cells) == 1 for cells in table[-3:]):
        return 0
    cells = [cell for row in table if len(row) == width for cell in row[:50]]
    clean = sum(not _BADLY_CUT.search(cell) for cell in cells) / len(cells)
    return even + clean / 2 + named - 0.05 * (separator == WHITESPACE)
