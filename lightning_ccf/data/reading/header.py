"""Where the table starts among the first rows of a file or sheet, and whether a row names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import distinct, folded, is_usual, listing
from lightning_ccf.data.reading.values import MISSING_WORDS

Row = tuple[int, list[str]]  # the line where it starts, and its cells

SNIFFED_ROWS = 200
_MOST_TITLE_ROWS = 40
_NUMBER_OR_DATE = re.compile(r"[-+\u2212($€£ ]*[.,]?\d[-+\d.,:/' eETZ%)$€£\xa0]*")
_WORD_OR_RULE = re.compile(r"\b[^\W\d]{2,}\b|^[-=#*]+$")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_DATE_THEN_CLOCK = re.compile(r"\d+[-/.]\d+[-/.]\d+ \d+:\d\d")
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?")


@dataclass(frozen=True)
class Grid:
    top_line: int  # of the header, or else of the first row
    first_line: int  # of the rows of data
    cells: int  # in each row of data
    kept: tuple[int, ...]  # the cells that are columns: not an index, and not padding
    names: tuple[str, ...] | None
    guesses: tuple[Guess, ...]


def find_grid(rows: Sequence[Row], file: InputFile, known_names: Sequence[str] = ()) -> Grid:
    """`rows` are not blank. `known_names` are the columns of the files before this one."""
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    file.check_width(min(len(cells) for _, cells in rows))
    config = file.config
    at, reason = _find_header(rows, width, config, {folded(name) for name in known_names})
    top = at if at is not None else 0 if config.skip_rows is not None else _title_rows(rows, width)
    guesses = [Guess("data.header", at is not None, reason)] if config.header is None else []
    if top:
        titles = f"the lines above the table are titles: {listing([' '.join(rows[0][1]).strip()])}"
        guesses.append(Guess("data.skip_rows", rows[top][0] - 1, titles))
    body = [cells for _, cells in rows[top + (at is not None) :]]
    header = None if at is None else _aligned(rows[at][1], body, width)
    cells = width if header is None else len(header)
    kept = list(range(cells))
    if body:
        kept = [c for c in kept if (header and header[c]) or any(_cell(row, c) for row in body)] or kept
    if header is None:
        named = [kept[0] + int(name) for name in config.named_columns() if name.isdecimal()]
        kept = list(range(kept[0], max([kept[-1], *(c for c in named if c < cells)]) + 1))
        if kept[-1] < cells - 1:
            note = f"column {len(kept)} is empty in the first rows; it is left out unless a key names it"
            guesses.append(Guess("data.header", None, note))
    while header and len(kept) > 1 and _is_index(header[kept[0]], [_cell(row, kept[0]) for row in body]):
        del kept[0]
        note = (
            "the unnamed first column only numbers the rows; it is left out, and positions count without it"
        )
        guesses.append(Guess("data.header", None, note))
    line, names = rows[top][0], tuple(distinct([header[c] for c in kept])) if header else None
    return Grid(line, line + bool(header), cells, tuple(kept), names, tuple(guesses))


def _cell(row: Sequence[str], position: int) -> str:
    return row[position] if position < len(row) else ""


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _is_value(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def _find_header(
    rows: Sequence[Row], width: int, config: SourceConfig, known: set[str]
) -> tuple[int | None, str]:
    if config.header is False:
        return None, ""
    if config.header and config.skip_rows is not None:
        return 0, ""
    candidates = [cells for _, cells in rows[: _MOST_TITLE_ROWS if config.skip_rows is None else 1]]
    top = _title_rows(rows, width) if config.skip_rows is None else 0
    best, most = None, 0
    for at, cells in enumerate(candidates):
        if at >= top and 2 * sum(map(_is_value, cells)) >= width > 1 and len(cells) == width > 2:
            break  # the data has begun; a header further down is a repeated one
        usual = len({cell for cell in cells if is_usual(cell) or folded(cell) in known} - {""})
        numbers = sum(_is_value(cell) for cell in cells if folded(cell) not in known)
        if usual <= max(most, numbers):
            continue
        if (at == top and len(cells) == width) or (usual > 1 and (at <= top or _stands_out(at, rows))):
            best, most = at, usual
    if best is not None:
        return best, f"line {rows[best][0]} holds usual column names"
    body = [cells for _, cells in rows[top + 1 :] if len(cells) == width]
    if config.header or names_columns(_aligned(rows[top][1], body, width), body):
        return top, f"line {rows[top][0]} is unlike the rows below it"
    return None, f"line {rows[top][0]} is like the rows below it"


def _stands_out(at: int, rows: Sequence[Row]) -> bool:
    """Words such as `movie` and `action` are values too, but then they stand beside numbers, or recur."""
    cells = rows[at][1]
    others = [row for _, row in rows[at + 1 :] if row != cells]
    recur = any(cell and _cell(row, c) == cell for row in others for c, cell in enumerate(cells))
    return not recur and not any(map(_is_value, cells))


def is_total(cells: Sequence[str]) -> bool:
    """For a file's last row: whether it is the sum that spreadsheets put under a table."""
    return bool(_TOTAL.fullmatch(next(filter(None, cells), "")))


def _title_rows(rows: Sequence[Row], width: int) -> int:
    usual_filled = sorted(_filled(cells) for _, cells in rows)[len(rows) // 2]
    for at, (_, cells) in enumerate(rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]):
        has_words = any(map(_WORD_OR_RULE.search, cells))
        sparse = _filled(cells) == 1 < usual_filled or 2 * _filled(cells) <= usual_filled > 3
        misfit = not width - 1 <= len(cells) <= width + 1 and cells[-1] != ""
        # A header that only differs in width from rows of numbers is not a title.
        header_follows = not any(map(_is_value, rows[at + 1][1]))
        odd = len(cells) != width and (header_follows or (misfit and not _is_value(cells[0])))
        if not (has_words and (sparse or odd)):
            return at
    return len(rows) - 1 if len(rows) <= _MOST_TITLE_ROWS else 0


def names_columns(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    named = [cell for cell in first if cell]
    if (len(named) > 2 or not first[0]) and named == [str(position) for position in range(len(named))]:
        return True  # pandas numbers the columns that have no name
    votes = 0
    for position, cell in enumerate(first):
        below = [value for row in body if (value := _cell(row, position)).lower() not in MISSING_WORDS]
        if cell.lower() in MISSING_WORDS or not below:
            continue
        if cell in below:
            votes -= 1
        elif 2 * sum(map(_is_value, below)) > len(below):
            votes += -1 if _is_value(cell) else 1
        elif all(re.search(r"\d", value) for value in below):
            # Codes: `u7` above `u12` is one of them, but `x1` above `A12` may be either.
            stems = {re.sub(r"\d+", "", value) for value in below}
            votes += -(re.sub(r"\d+", "", cell) in stems) if re.search(r"\d", cell) else 1
    if votes:
        return votes > 0
    return len(set(named)) == len(named) > 1 and not any(re.search(r"\d", cell) for cell in named)


def _aligned(header: list[str], body: Sequence[Sequence[str]], width: int) -> list[str]:
    """The header's cells, one above each cell of the rows."""
    if header[0].startswith("#") and header[0] != "#":  # as NumPy writes it
        header = [header[0].lstrip("# "), *header[1:]]
    if len(header) == width + 1 and header[0] == "#":
        return header[1:]
    if len(header) > width and not any(header[width:]):
        return header[:width]
    if len(header) < width and not any(any(row[len(header) :]) for row in body if len(row) == width):
        return header + [""] * (width - len(header))
    if len(header) == width - 1 and body:
        for c, (day, clock) in enumerate(pairwise(body[0][:width])):
            if _DATE_THEN_CLOCK.match(f"{day} {clock}"):  # a space between columns, and one inside a time
                return [*header[: c + 1], "time of day", *header[c + 1 :]]
    if len(header) == width - 1 and [row[0] for row in body] == [str(n + 1) for n in range(len(body))]:
        return ["", *header]  # R gives its row numbers no header cell
    return header


def _is_index(name: str, values: Sequence[str]) -> bool:
    numbers = [value for value in values if value.isdecimal()]
    return bool(_INDEX_NAME.fullmatch(name)) and 2 * len(set(numbers)) > len(values)
