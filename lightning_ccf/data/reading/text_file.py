"""A text file as chunks of whole UTF-8 lines, whatever its packing, encoding and line ends."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading import blocks, encodings, streams
from lightning_ccf.data.reading.blocks import Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import InputFile

_PART_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Lines:
    """Line i is `content[offsets[i]:offsets[i + 1]]`, and ends with a line feed."""

    content: bytes
    offsets: np.ndarray
    first: int

    @classmethod
    def of(cls, content: bytes, first: int) -> "Lines":
        ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1
        return cls(content, np.concatenate([[0], ends]).astype(np.int32), first)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def between(self, start: int, stop: int) -> bytes:
        return self.content[self.offsets[start] : self.offsets[stop]]


def slices_of(content: bytes, offsets: np.ndarray) -> pa.BinaryArray:
    return pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    )


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    config: SourceConfig
    encoding: str
    is_packed: bool

    def chunks(self, start: int = 0, stop: int | None = None, line: int = 1) -> Iterator[tuple[Lines, int]]:
        """Whole lines, each time with the byte position after them."""
        encoding, pieces = self.encoding, streams.pieces(self.file, self.config, start, stop)
        if not encodings.keeps_line_breaks(encoding):
            encoding, pieces = "utf-8", encodings.stream_as_utf8(pieces, encoding, self.file)
        for raw in _whole_lines(pieces, self.config.max_line_bytes):
            start += len(raw)
            lines = Lines.of(normalised(raw, encoding), line)
            too_long = np.diff(lines.offsets) > self.config.max_line_bytes + 1
            if too_long.any():
                raise self.line_too_long(line + int(too_long.argmax()))
            yield lines, start
            line += len(lines)

    def line_too_long(self, line: int) -> InputError:
        return InputError(
            f"Line {line} of {self.file} is longer than {self.config.max_line_bytes:,} bytes. "
            "If the file really is a table, raise data.max_line_bytes."
        )

    def parts(self, layout: Layout, cuts: Callable[[], Iterable[tuple[int, int]]]) -> list[Part]:
        """`cuts` scans the file for places where a row starts: the byte position, and the line."""
        small = self.file.stored_size <= 4 * blocks.PART_ROWS
        if small or self.is_packed or not encodings.keeps_line_breaks(self.encoding):
            return [Part(layout)]
        parts, start, first_line = [], 0, 1
        for position, line in cuts():
            is_full = line - first_line >= blocks.PART_ROWS or position - start >= _PART_BYTES
            if is_full and position < self.file.stored_size:
                parts.append(Part(layout, start, position, first_line))
                start, first_line = position, line
        return [*parts, Part(layout, start, self.file.stored_size, first_line)]


def normalised(raw: bytes, encoding: str) -> bytes:
    content = encodings.lines_as_utf8(raw.removeprefix(codecs.BOM_UTF8), encoding)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\xef" in content:  # files that were joined keep their byte-order marks
        content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    content = content.removesuffix(b"\x1a")  # the end-of-file mark of DOS
    return content if content.endswith(b"\n") or not content else content + b"\n"


def _whole_lines(pieces: Iterable[bytes], longest: int) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        rest += piece
        # A carriage return at the very end may be half of a CRLF.
        cut = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
        if len(rest) - cut > longest + 4:
            cut = len(rest)  # hand the endless line on now, to be refused
        if cut:
            yield rest[:cut]
            rest = rest[cut:]
    if rest:
        yield rest
