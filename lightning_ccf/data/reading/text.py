"""Reads a text file as chunks of whole lines."""

import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading import blocks
from lightning_ccf.data.reading.blocks import Layout, Part
from lightning_ccf.data.reading.files import InputFile

CHUNK_CHARACTERS = 4 * 2**20
_PART_CHUNKS = 32
NOT_TEXT = "\0"
# A letter of UTF-8. Read as a code page, it would be garbled: Zoë becomes ZoÃ«.
_UTF_8_LETTER = re.compile(rb"[\xc2-\xc8\xce-\xdb][\x80-\xbf]|[\xe0-\xf0](?!\xa0[\xab\xbb])[\x80-\xbf]{2}")

Chunk = tuple[int, pa.Array]  # the number of the first line, and the lines, each with its line feed


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    encoding: str

    def chunks(self, part: Part | None = None, size: int | None = None) -> Iterator[Chunk]:
        limit = self.file.config.max_line_bytes
        for first, content, _ in self._texts(part, size or CHUNK_CHARACTERS):
            ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1
            offsets = np.concatenate([[0], ends]).astype(np.int32)
            lines = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(content))
            if len(long := np.flatnonzero(np.diff(offsets) > limit + 1)):
                raise self._too_long(first + long[0], lines[long[0]].as_py())
            yield first, lines

    def head(self) -> list[str]:
        """The file's first lines, which are enough to tell its layout."""
        head: list[str] = []
        for _, lines in self.chunks(size=2**18):
            head += lines.to_pylist()
            if sum(not line.isspace() for line in head) > 50 + (self.file.config.skip_rows or 0):
                break
        return head

    def ends_within_a_line(self) -> bool:
        with self.file.open() as stream:
            if stream.seekable():
                stream.seek(max(self.file.stored_size - 8, 0))
            end = b"".join(deque(iter(lambda: stream.read(2**20), b""), maxlen=2))
        return not end.rstrip(b"\0\x1a").endswith((b"\n", b"\r"))

    def parts(self, layout: Layout) -> list[Part]:
        with self.file.open() as stream:
            if not stream.seekable() or self.file.stored_size <= 4 * blocks.PART_ROWS:
                return [Part(layout)]
        parts, start, first_line, chunks = [], 0, 1, 0
        for line, _, position in self._texts(None, CHUNK_CHARACTERS):
            if line - first_line >= blocks.PART_ROWS or chunks == _PART_CHUNKS:
                parts.append(Part(layout, start, line, first_line))
                start, first_line, chunks = position, line, 0
            chunks += 1
        return [*parts, Part(layout, start, None, first_line)]

    def _texts(self, part: Part | None, size: int) -> Iterator[tuple[int, bytes, int]]:
        """Yields runs of whole lines as the first line's number, the lines in UTF-8, and their position."""
        start, stop, line = (part.start, part.stop, part.first_line) if part else (0, None, 1)
        limit = self.file.config.max_line_bytes + 2
        with self._opened() as reader:
            position = start and reader.seek(start)
            while line != stop and (text := reader.read(size) + reader.readline(limit)):
                # After an odd number of quotes, the line break may be inside a field.
                more, quotes, room = [], '"' in text and text.count('"'), limit
                while quotes % 2 and room > 0 and (following := reader.readline(limit)):
                    more.append(following)
                    quotes, room = quotes + following.count('"'), room - len(following)
                self._refuse_garbled(text)
                # Files that were joined keep their byte-order marks, and DOS marks a file's end.
                text = "".join([text, *more]).replace("\ufeff", "").removesuffix("\x1a")
                content = (text if text.endswith("\n") else text + "\n").encode()
                yield line, content, position
                line += int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
                position = reader.tell() if reader.seekable() else 0

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        with self.file.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding)
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 40, 0) : error.end + 20]
                raise InputError(
                    f"{self.file} has bytes that are not {self.encoding} ({error.reason}) in {near!r}. "
                    "Mend them, or name the file's encoding with data.encoding."
                ) from error

    def _refuse_garbled(self, text: str) -> None:
        """One stray byte makes chardet take UTF-8 for Windows-1252, which would change every accented id."""
        if self.encoding == "cp1252" and not (self.file.config.encoding or text.isascii()):
            raw = text.encode(self.encoding)
            if 10 * len(_UTF_8_LETTER.findall(raw)) > np.count_nonzero(np.frombuffer(raw, np.uint8) > 127):
                raise InputError(
                    f"{self.file} mixes UTF-8 with bytes of another encoding. Set data.encoding=utf-8 to "
                    "be shown those bytes, or data.encoding=cp1252 if that is what it is."
                )

    def _too_long(self, number: int, line: str) -> InputError:
        if line.lstrip("[ \t").startswith("{") and line.lstrip().startswith("["):
            return not_json_lines(self.file)
        return InputError(
            f"Line {number} of {self.file} is longer than {self.file.config.max_line_bytes:,} bytes. "
            "If the file really is a table, set data.check_size=false."
        )


def not_json_lines(file: InputFile) -> InputError:
    return InputError(
        f"{file} is one JSON array or document, and JSON Lines has one object on each line. To convert it: "
        "pandas.read_json(FILE, dtype=False, convert_dates=False).to_json(NEW, orient='records', lines=True)"
    )
