"""A file's bytes, unpacked according to its content, within the limits on size."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import HARMLESS_BYTES, InputFile, check_unpacked_size, damaged

PIECE_BYTES = 4 * 2**20
HEAD_BYTES = 2**18
_USUAL_RATIO = 30
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _zstd(stream: Any) -> pa.NativeFile:
    return pa.CompressedInputStream(stream, "zstd")


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x50\x2a\x4d\x18": _zstd,  # the skippable frame that parallel zstd starts with
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


@dataclass(frozen=True)
class Head:
    content: bytes
    is_whole: bool
    is_packed: bool
    size: int  # of the whole content; an estimate if that is packed


@contextmanager
def _opened(file: InputFile) -> Iterator[tuple[Any, Callable[[], int] | None]]:
    """The content, and for a packed file a function that tells how many stored bytes have been read."""
    with ExitStack() as stack:
        stream = raw = stack.enter_context(file.location.open())
        try:
            if file.member:
                archive = stack.enter_context(zipfile.ZipFile(raw))
                try:
                    stream = stack.enter_context(archive.open(file.member))
                except RuntimeError as error:
                    raise InputError(f"{file} is encrypted or packed unusually. Unzip it first.") from error
            start = stream.read(10)
            stream.seek(0)
            skipped = raw.tell()
            for magic, unpacker in _UNPACKERS.items():
                if start.startswith(magic):
                    stream = stack.enter_context(unpacker(stream))
            yield stream, None if stream is raw else lambda: raw.tell() - skipped
        except _DAMAGE as error:
            raise damaged(file, error) from error


def pieces(file: InputFile, config: SourceConfig, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """The content, a few megabytes at a time. Only a file that is not packed can be read in part."""
    with _opened(file) as (stream, stored):
        if start:
            stream.seek(start)
        position = start
        while piece := stream.read(PIECE_BYTES if stop is None else min(PIECE_BYTES, stop - position)):
            position += len(piece)
            if stored:
                check_unpacked_size(file, config, position, stored())
            yield piece
        if stop is not None and position < stop:
            raise damaged(file, "it became shorter while it was read")


def read_head(file: InputFile, config: SourceConfig, length: int = HEAD_BYTES) -> Head:
    with _opened(file) as (stream, stored):
        content = stream.read(length + 1)
        if len(content) <= length:
            return Head(content, True, bool(stored), len(content))
        size = file.stored_size
        if stored:
            # Unpackers read ahead, so the ratio of the head alone would be too low. A high one is followed
            # up, to refuse a bomb before any of it is parsed.
            unpacked = len(content)
            while unpacked <= HARMLESS_BYTES and (piece := stream.read(PIECE_BYTES)):
                unpacked += len(piece)
                check_unpacked_size(file, config, unpacked, stored())
                if unpacked < _USUAL_RATIO * stored():
                    break
            size = max(unpacked, size * unpacked // max(stored(), 1))
        return Head(content[:length], False, bool(stored), size)


def open_seekable(file: InputFile, config: SourceConfig) -> pa.NativeFile:
    """For formats whose directory is at their end. One that was packed again is unpacked into memory."""
    with _opened(file) as (_, stored):
        if not stored:
            return file.location.open()
    with closing(pa.BufferOutputStream()) as memory:
        for piece in pieces(file, config):
            memory.write(piece)
        return pa.BufferReader(memory.getvalue())
