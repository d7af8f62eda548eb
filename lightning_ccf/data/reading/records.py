"""From lines to records: a quoted field may hold line breaks, and a stray quote must cost one row only."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lightning_ccf.data.reading.config import WHITESPACE
from lightning_ccf.data.reading.text_file import Lines, slices_of


@dataclass(frozen=True)
class Records:
    texts: pa.BinaryArray  # each ends with a line feed
    lines: np.ndarray  # where each starts
    unclosed: np.ndarray  # indices of the lines that open a quote which nothing closes
    cut: tuple[int, int] | None  # the byte position and line after them, unless that is inside a field


class RecordFinder:
    def __init__(self, separator: str, longest: int) -> None:
        mark = rb"[ \t]" if separator == WHITESPACE else re.escape(separator.encode())
        inside = rb'(?:[^"]++|"")*+'
        field = rb'(?> *"%s" *?(?=%s|\n)|(?! *")(?:(?!%s)[^\n])*+)' % (inside, mark, mark)
        self._opens_quote = re.compile(rb'(?:%s%s)*+ *"%s' % (field, mark, inside)).fullmatch
        self._is_record = re.compile(rb"(?:%s%s)*+%s\n" % (field, mark, field)).fullmatch
        self._longest = longest

    def records(self, chunks: Iterable[tuple[Lines, int]]) -> Iterator[Records]:
        rest = None
        for lines, position in chunks:
            if rest:
                lines = Lines.of(rest.content + lines.content, rest.first)
            records, rest = self._split(lines, position)
            yield records
        if rest:
            yield self._split(rest, None)[0]

    def _split(self, lines: Lines, position: int | None) -> tuple[Records, Lines | None]:
        """Also the last lines, if a field there may go on. `position` is None at the end of the input."""
        starts, unclosed, stop = np.ones(len(lines) + 1, bool), [], len(lines)
        odd = _with_odd_quotes(lines)
        for line, closing in zip(odd, [*odd[1:], None], strict=False):
            if not starts[line] or not self._opens_quote(lines.between(line, line + 1)):
                continue
            end = len(lines) if closing is None else closing + 1
            fits = lines.offsets[end] - lines.offsets[line] <= self._longest
            if fits and closing is None and position is not None:
                stop = line
            elif fits and closing is not None and self._is_record(lines.between(line, end)):
                starts[line + 1 : end] = False
            else:
                unclosed.append(line)
        firsts = np.flatnonzero(starts[: stop + 1])
        rest = Lines.of(lines.between(stop, len(lines)), lines.first + stop) if stop < len(lines) else None
        cut = None if rest or position is None else (position, lines.first + stop)
        texts = slices_of(lines.content, lines.offsets[firsts])
        return Records(texts, firsts[:-1] + lines.first, np.searchsorted(firsts, unclosed), cut), rest


def _with_odd_quotes(lines: Lines) -> list[int]:
    if b'"' not in lines.content:
        return []
    is_quote = np.frombuffer(lines.content, np.uint8) == ord('"')
    return list(np.flatnonzero(np.bitwise_xor.reduceat(is_quote, lines.offsets[:-1])).tolist())
