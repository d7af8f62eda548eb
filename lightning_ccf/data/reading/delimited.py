"""CSV and its relatives. Arrow parses the fields; Python sees only the rows that are amiss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading import separators
from lightning_ccf.data.reading.blocks import Block, Part
from lightning_ccf.data.reading.config import WHITESPACE
from lightning_ccf.data.reading.encodings import is_utf8
from lightning_ccf.data.reading.files import InputFile, check_width
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.header import Grid, find_grid, is_total
from lightning_ccf.data.reading.records import RecordFinder, Records
from lightning_ccf.data.reading.rejections import REPEATED_HEADER, TOTAL_ROW, in_line_order, rejected_rows
from lightning_ccf.data.reading.text_file import Lines, TextFile
from lightning_ccf.data.reading.values import bytes_of

_SNIFFED_ROWS = 200


@dataclass(frozen=True)
class DelimitedLayout:
    text: TextFile
    separator: str
    grid: Grid
    header_text: bytes | None
    size: int
    guesses: tuple[Guess, ...]

    @property
    def file(self) -> InputFile:
        return self.text.file

    @property
    def names(self) -> Sequence[str] | None:
        return self.grid.names

    @property
    def width(self) -> int:
        return len(self.grid.kept)

    def parts(self) -> list[Part]:
        return self.text.parts(self, lambda: (found.cut for found in self._records(Part(self)) if found.cut))

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        ends_file = part.stop in (None, self.file.stored_size)
        for records, following in pairwise(chain(self._records(part), [None])):
            assert records is not None
            blank = self._blank(records.texts)
            empty_line = self._first_of_empty_cells(records, np.flatnonzero(blank))
            texts, lines, rejected = self._screen(records, blank)
            if ends_file and not following and len(texts) and self._is_total(texts[-1].as_py()):
                rejected.append(self._rejected(texts, lines, np.array([len(texts) - 1]), TOTAL_ROW))
                texts, lines = texts[:-1], lines[:-1]
            table, ragged = self._parse(texts, positions)
            if ragged:
                table, lines = self._mend(texts, lines, ragged, positions, rejected)
            yield Block(table, str(self.file), lines, in_line_order(rejected), empty_line)

    def _records(self, part: Part) -> Iterator[Records]:
        finder = RecordFinder(self.separator, self.text.config.max_line_bytes)
        return finder.records(_from_line(self.text.chunks(part.start, part.stop, part.first_line), self._top))

    @property
    def _top(self) -> int:
        return self.grid.header_line or self.grid.first_line

    def _first_of_empty_cells(self, records: Records, blank: np.ndarray) -> int | None:
        blank = blank[records.lines[blank] >= self.grid.first_line]
        padding = " \t\n".replace(self.separator, "")
        cells = pc.binary_length(pc.ascii_ltrim(records.texts.take(blank).view(pa.string()), padding))
        return next(iter(records.lines[blank[cells.to_numpy() > 0]].tolist()), None)

    def _screen(self, records: Records, blank: np.ndarray) -> tuple[pa.Array, np.ndarray, list[pa.Table]]:
        """Take out the header, blank rows and the records that must not reach the parser."""
        texts, lines = records.texts, records.lines
        keep = (lines >= self.grid.first_line) & ~blank
        faults = {"unclosed quote": records.unclosed}
        if self.header_text and not self.header_text[:1].isdigit():
            faults[REPEATED_HEADER] = pc.indices_nonzero(pc.equal(texts, self.header_text)).to_numpy()
        content = bytes_of(texts).tobytes()
        if b"\0" in content or not (content.isascii() or is_utf8(content)):
            broken = [b"\0" in text or not is_utf8(text) for text in texts.to_pylist()]
            faults["not text in the file's encoding"] = np.flatnonzero(broken)
        rejected = []
        for reason, rows in faults.items():
            if len(rows := rows[keep[rows]]):
                rejected.append(self._rejected(texts, lines, rows, reason))
                keep[rows] = False
        return (texts, lines, rejected) if keep.all() else (texts.filter(keep), lines[keep], rejected)

    def _is_total(self, record: bytes) -> bool:
        return self.width > 1 and is_total(separators.split_cells(record, self.separator))

    def _blank(self, texts: pa.Array) -> np.ndarray:
        padding = ' \t\n"' + ("" if self.separator == WHITESPACE else self.separator)
        blank = pc.equal(pc.binary_length(pc.ascii_ltrim(texts.view(pa.string()), padding)), 0)
        return blank.to_numpy(zero_copy_only=False)

    def _rejected(self, texts: pa.Array, lines: np.ndarray, rows: np.ndarray, reason: str) -> pa.Table:
        shown = [
            text.decode(errors="replace").replace("\0", "\ufffd") for text in texts.take(rows).to_pylist()
        ]
        return rejected_rows(str(self.file), lines[rows], reason, shown)

    def _parse(self, texts: pa.Array, positions: Sequence[int]) -> tuple[pa.Table, dict[int, int]]:
        """The sound rows, and for each of the others its number of fields."""
        wanted = [str(self.grid.kept[position]) for position in positions]
        if not len(texts):
            return pa.table({name: pa.array([], pa.string()) for name in wanted}), {}
        ragged: dict[int, int] = {}

        def note(row: pacsv.InvalidRow) -> str:
            ragged[row.number - 1] = row.actual_columns
            return "skip"

        content = separators.delimited(bytes_of(texts).tobytes(), self.separator)
        names = [str(cell) for cell in range(self.grid.cells)]
        table = pacsv.read_csv(
            pa.BufferReader(content),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pacsv.ParseOptions(
                delimiter=separators.delimiter_for(self.separator),
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pacsv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
            ),
        )
        if len(table) + len(ragged) == len(texts):
            return table, ragged
        # A bare quote and an opening one on the same line look balanced, and swallow the lines after it.
        if len(texts) == 1:
            return table.slice(0, 0), {0: 0}
        half = len(texts) // 2
        (left, ragged), (right, later) = (
            self._parse(texts[:half], positions),
            self._parse(texts[half:], positions),
        )
        return pa.concat_tables([left, right]), ragged | {row + half: n for row, n in later.items()}

    def _mend(
        self,
        texts: pa.Array,
        lines: np.ndarray,
        ragged: dict[int, int],
        positions: Sequence[int],
        rejected: list[pa.Table],
    ) -> tuple[pa.Table, np.ndarray]:
        """Keep the rows that differ only by empty fields at their end, and reject the other ragged ones."""
        mark = self.separator.encode()
        is_ragged, mended = np.zeros(len(texts), bool), []
        is_ragged[list(ragged)] = True
        faults: dict[str, list[int]] = {}
        for (row, count), text in zip(ragged.items(), texts.take(list(ragged)).to_pylist(), strict=True):
            extra, text = count - self.grid.cells, text.rstrip(b" \n")
            if extra > 0 and text.endswith(mark * extra):
                text = text.removesuffix(mark * extra)
            elif extra < 0 and count > self.grid.kept[-1] and self.separator != WHITESPACE:
                text += mark * -extra
            else:
                faults.setdefault("too many fields" if extra > 0 else "too few fields", []).append(row)
            mended.append(text + b"\n")
        keep = np.ones(len(texts), bool)
        for reason, rows in faults.items():
            rejected.append(self._rejected(texts, lines, np.array(rows), reason))
            keep[rows] = False
        texts = pc.replace_with_mask(texts, pa.array(is_ragged), pa.array(mended, pa.binary())).filter(keep)
        table, still_ragged = self._parse(texts, positions)
        if still_ragged:
            rejected.append(
                self._rejected(texts, lines[keep], np.array(list(still_ragged)), "unclosed quote")
            )
        return table, np.delete(lines[keep], list(still_ragged))


def _from_line(chunks: Iterator[tuple[Lines, int]], top: int) -> Iterator[tuple[Lines, int]]:
    """Without the titles, whose quotes mean nothing."""
    for lines, position in chunks:
        if lines.first < top:
            skipped = min(top - lines.first, len(lines))
            lines = Lines.of(lines.between(skipped, len(lines)), lines.first + skipped)
        yield lines, position


def sniff_delimited(
    text: TextFile, head: Lines, size: int, guesses: list[Guess], known_names: Sequence[str]
) -> DelimitedLayout | None:
    """None for a file of blank lines."""
    config, separator = text.config, text.config.separator
    hint = separators.EXCEL_HINT.match(head.content)
    skipped = config.skip_rows or int(bool(hint))
    if skipped >= len(head) and config.skip_rows:
        raise InputError(f"No table starts after line {skipped} of {text.file}. Lower data.skip_rows.")
    head = Lines.of(head.between(skipped, len(head)), 1 + skipped)
    if separator is None and hint:
        separator = hint[1].decode(errors="replace")
    if separator is None:
        separator, guess = separators.guess_separator(head)
        guesses = [*guesses, guess]
    rows = separators.first_rows(head, separator, _SNIFFED_ROWS)
    if not rows:
        return None
    check_width(text.file, config, min(len(cells) for _, cells in rows))
    grid = find_grid(rows, config, known_names)
    at = None if grid.header_line is None else grid.header_line - head.first
    header_text = None if at is None else head.between(at, at + 1)
    return DelimitedLayout(text, separator, grid, header_text, size, (*guesses, *grid.guesses))
