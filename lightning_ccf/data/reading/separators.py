"""Which separator a text file uses."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from lightning_ccf.data.reading.config import SEPARATOR_NAMES, WHITESPACE
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import Row
from lightning_ccf.data.reading.names import is_usual
from lightning_ccf.data.reading.records import RecordFinder
from lightning_ccf.data.reading.text_file import Lines

EXCEL_HINT = re.compile(rb'"?sep=(.)"?\n')
_CANDIDATES = ("::", "\t", ";", "|", ",", WHITESPACE)  # the earlier wins a tie
_SNIFFED_CELLS = 50_000
_STAND_IN = "\x1f"  # parsers take one byte as the separator
_BADLY_CUT = re.compile(r'::|[\t;|"]|(?<!\d),|,(?!\d)|,.*,|^[-\d.]+( +[-\d.,]+)+$')
_QUOTED = rb'("(?:[^"]|"")*+")'


def delimiter_for(separator: str) -> str:
    if separator == WHITESPACE:
        return " "
    return separator if len(separator.encode()) == 1 else _STAND_IN


def delimited(content: bytes, separator: str) -> bytes:
    """Whole records, with exactly `delimiter_for(separator)` between their fields."""
    if separator == WHITESPACE:
        return _single_spaced(content)
    mark, delimiter = separator.encode(), delimiter_for(separator).encode()
    if b'"' in content and (mark != delimiter or mark + b' "' in content or b'  "' in content):
        pattern = rb"(?:(?<=\n)|^|(%s)) *%s|(%s)" % (re.escape(mark), _QUOTED, re.escape(mark))
        return re.sub(pattern, lambda m: (delimiter if m[1] or m[3] else b"") + (m[2] or b""), content)
    return content if mark == delimiter else content.replace(mark, delimiter)


def _single_spaced(content: bytes) -> bytes:
    if b'"' in content:
        pattern = rb"(?<![^ \t\n])%s|((?<![^\n])[ \t]+|[ \t]+(?=\n))|[ \t]+" % _QUOTED
        return re.sub(pattern, lambda m: m[1] or (b"" if m[2] else b" "), content)
    content = content.replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    return content.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


def split_cells(record: bytes, separator: str) -> list[str]:
    text = delimited(record, separator).decode(errors="replace").rstrip("\n")
    try:
        cells = next(csv.reader([text], delimiter=delimiter_for(separator)), [])
    except csv.Error:  # a field past the csv module's own limit, or a line break outside quotes
        cells = re.sub(r'"[^"]*"', "text", text).split(delimiter_for(separator))
    return [cell.strip() for cell in cells]


def first_rows(lines: Lines, separator: str, most: int) -> list[Row]:
    rows: list[Row] = []
    size = 0
    for records in RecordFinder(separator, len(lines.content)).records([(lines, 0)]):
        for line, record in zip(records.lines, records.texts, strict=True):
            if any(cells := split_cells(record.as_py(), separator)):
                rows.append((int(line), cells))
            size += len(cells)
            if len(rows) == most or size > _SNIFFED_CELLS:
                return rows
    return rows


def guess_separator(lines: Lines) -> tuple[str, Guess]:
    present = [c for c in _CANDIDATES if (b" " if c == WHITESPACE else c.encode()) in lines.content]
    scores = {candidate: _score(first_rows(lines, candidate, 100), candidate) for candidate in present}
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
