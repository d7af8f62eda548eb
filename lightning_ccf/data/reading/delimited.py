"""CSV and its relatives. Arrow parses the lines that are plainly one row, and the `csv` module the rest."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Block, Layout, Part
from lightning_ccf.data.reading.config import WHITESPACE
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import SNIFFED_ROWS, Grid, find_grid, is_total
from lightning_ccf.data.reading.rejections import REPEATED_HEADER, TOTAL_ROW, rejected_rows
from lightning_ccf.data.reading.separators import STAND_IN, first_rows, guess_separator, records
from lightning_ccf.data.reading.text import NOT_TEXT, Chunk, TextFile
from lightning_ccf.data.reading.values import bytes_of, matches

_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_TIME_LIKE = re.compile(r"\d{9,}|\d+[-/.]\d+[-/.]\d.*")
_ROWS_COMPARED = 20


class Lines(Protocol):
    def chunks(self, part: Part) -> Iterator[Chunk]: ...

    def parts(self, layout: Layout) -> list[Part]: ...

    def ends_within_a_line(self) -> bool: ...


@dataclass(frozen=True)
class DelimitedLayout(Layout):
    lines: Lines
    separator: str
    grid: Grid
    header_text: str | None

    def parts(self) -> list[Part]:
        return self.lines.parts(self)

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        csv.field_size_limit(max(csv.field_size_limit(), self.file.config.max_line_bytes))
        cells = [self.grid.kept[position] for position in positions]
        for chunk, following in pairwise(chain(self.lines.chunks(part), [None])):
            first, lines = chunk  # type: ignore[misc]
            titles = max(self.grid.top_line - first, 0)  # whose quotes mean nothing
            yield self._block(first + titles, lines[titles:], cells, ends_file=not (following or part.stop))

    def _block(self, first: int, lines: pa.Array, cells: list[int], ends_file: bool) -> Block:
        """Rows are known by the index of their first line. Each ends in the table or among the faults."""
        is_row = np.arange(len(lines)) >= self.grid.first_line - first
        # Arrow would swallow the rows after a stray quote, so it is never shown one.
        split = {}
        for start, stop, found in self._unusually_quoted(lines):
            split[start], is_row[start + 1 : stop] = found, False
        blank = np.flatnonzero(is_row & _only(lines, ' \t\n"' + self.separator.replace(WHITESPACE, "")))
        blank = np.array(
            [row for row in blank.tolist() if not "".join(split.get(row) or ()).strip()], np.int64
        )
        is_row[blank] = False
        faults = {row: "unclosed quote" for row, found in split.items() if found is None}
        if self.header_text and not self.header_text[0].isdigit():
            faults |= dict.fromkeys(np.flatnonzero(pc.equal(lines, self.header_text)), REPEATED_HEADER)
        if not bytes_of(lines).all():
            start_of = np.maximum.accumulate(np.arange(len(lines)) * is_row)
            faults |= dict.fromkeys(start_of[matches(lines, NOT_TEXT)], "not text in the file's encoding")
        if ends_file and self.width > 1:
            last = np.flatnonzero(is_row)[-1:]
            faults |= {row: TOTAL_ROW for row in last if is_total(self._split(lines[row]))}
            if self._is_cut_off(lines.take(np.flatnonzero(is_row)[-_ROWS_COMPARED:])):
                faults.setdefault(last[0], "last line cut off")

        is_plain = is_row.copy()
        is_plain[[*split, *faults]] = False
        table, rows, ragged = self._parse(lines, np.flatnonzero(is_plain), cells)
        split |= {row: self._split(lines[row]) for row in ragged}
        faults = {row: why for row, found in split.items() if (why := self._misfit(found or []))} | faults
        others = {row: found or [] for row, found in split.items() if is_row[row] and row not in faults}
        if others:
            columns = [[found[cell] for found in others.values()] for cell in cells]
            rows = np.concatenate([rows, list(others)])
            table = pa.concat_tables([table, pa.table(columns, schema=table.schema)]).take(np.argsort(rows))
            rows.sort()

        bad = np.array(sorted(row for row in faults if is_row[row]), np.int64)
        shown = pc.replace_substring(lines.take(bad), NOT_TEXT, "\ufffd")
        rejected = rejected_rows(str(self.file), first + bad, [faults[row] for row in bad], shown)
        empty = first + blank[~_only(lines.take(blank), " \t\n".replace(self.separator, ""))]
        return Block(table, str(self.file), first + rows, rejected, next(iter(empty.tolist()), None))

    def _is_cut_off(self, last_lines: pa.Array) -> bool:
        """Whether the file ends within a last cell that is otherwise a time or a long number of one width."""
        cells = [(self._split(line) or [""])[-1] for line in last_lines]
        widths = {len(cell) if _TIME_LIKE.fullmatch(cell) else 0 for cell in cells[:-1]}
        is_short = len(cells) == _ROWS_COMPARED and len(widths) == 1 and 0 < len(cells[-1]) < min(widths)
        return is_short and self.lines.ends_within_a_line()

    @property
    def _is_one_byte(self) -> bool:
        return len(self.separator.encode()) == 1

    def _unusually_quoted(self, lines: pa.Array) -> Iterator[tuple[int, int, list[str] | None]]:
        """The records with a quote that does not plainly open or close a whole field on one line."""
        if (bytes_of(lines) == ord('"')).any():
            mark = rf"\x{ord(self.separator):02x}" if self._is_one_byte else ""
            field = rf'([^"{mark}]*|"([^"]|"")*")'
            usual = matches(lines, rf"^{field}({mark}{field})*\n$" if mark else '^[^"]*$')
            if len(starts := np.flatnonzero(~usual)):
                yield from records(lines.to_pylist(), starts.tolist(), self.separator, self.grid.kept[-1] + 1)

    def _split(self, line: pa.Scalar) -> list[str]:
        return next(records([line.as_py()], [0], self.separator))[2] or []

    def _misfit(self, cells: list[str]) -> str | None:
        """A row may differ from the others by empty fields at its end."""
        if "".join(cells[self.grid.cells :]).strip():
            return "too many fields"
        return "too few fields" if len(cells) <= self.grid.kept[-1] else None

    def _parse(
        self, lines: pa.Array, rows: np.ndarray, cells: list[int]
    ) -> tuple[pa.Table, np.ndarray, np.ndarray]:
        """Of these rows: the table, the rows in it, and the rows with another number of fields."""
        schema = pa.schema([(str(cell), pa.string()) for cell in cells])
        if not len(rows):
            return schema.empty_table(), rows, rows
        lines = lines if len(rows) == len(lines) else lines.take(rows)
        if self.separator == WHITESPACE:
            words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
            lines = pc.binary_join_element_wise(pc.binary_join(words, STAND_IN), "\n", "")
        elif not self._is_one_byte:
            lines = pc.replace_substring(lines, self.separator, STAND_IN)
        content, names = pa.py_buffer(bytes_of(lines)), [str(cell) for cell in range(self.grid.cells)]
        ragged: list[int] = []

        def note(row: pacsv.InvalidRow) -> str:
            ragged.append(row.number - 1)
            return "skip"

        table = pacsv.read_csv(
            pa.BufferReader(content),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pacsv.ParseOptions(
                delimiter=self.separator if self._is_one_byte else STAND_IN, invalid_row_handler=note
            ),
            pacsv.ConvertOptions(check_utf8=False, column_types=schema, include_columns=schema.names),
        )
        return table, np.delete(rows, ragged), rows[ragged]


def _only(lines: pa.Array, characters: str) -> np.ndarray:
    """Which lines hold nothing but these characters."""
    return np.asarray(pc.binary_length(pc.ascii_ltrim(lines, characters))) == 0


def sniff_delimited(
    text: TextFile, head: list[str], size: int, guesses: list[Guess], known_names: Sequence[str]
) -> DelimitedLayout | None:
    """None for a file of blank lines."""
    config, hint = text.file.config, _EXCEL_HINT.match(head[0])
    csv.field_size_limit(max(csv.field_size_limit(), config.max_line_bytes))
    skipped, separator = config.skip_rows or int(bool(hint)), config.separator or (hint and hint[1])
    if config.skip_rows and skipped >= len(head):
        raise InputError(f"No table starts after line {skipped} of {text.file}. Lower data.skip_rows.")
    if not separator:
        separator, guess = guess_separator(head, skipped)
        guesses = [*guesses, guess]
    if not (rows := first_rows(head, skipped, separator, SNIFFED_ROWS)):
        return None
    grid = find_grid(rows, text.file, known_names)
    header_text = head[grid.top_line - 1] if grid.names else None
    guesses = [*guesses, *grid.guesses]
    return DelimitedLayout(
        text.file, grid.names, len(grid.kept), size, guesses, text, separator, grid, header_text
    )
