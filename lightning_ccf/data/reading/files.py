"""From a file, folder, glob or archive to the files that hold the rows, and their unpacked bytes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import listing

ZIP_MAGIC = b"PK\x03\x04"
HARMLESS_BYTES = 32 * 2**20
_MOST_UNPACKED_BYTES, _MOST_RATIO = 2**37, 200
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": partial(pa.CompressedInputStream, compression="zstd"),
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}
_HIDDEN = re.compile(r"(^|/)(\.|_|~\$)[^/=]*(/|$)")
_DOCUMENT = re.compile(
    r"(?i)(^|/)((readme|licen[sc]e)(\.[^/]*)?|manifest(\.json)?|thumbs\.db|desktop\.ini)$"
    r"|\.(md|pdf|crc|md5|sha256|ya?ml)$"
)


@dataclass(frozen=True)
class InputFile:
    location: Location
    config: SourceConfig
    stored_size: int
    member: str | None = None  # its name inside a zip archive
    partitions: tuple[tuple[str, str], ...] = ()  # the key=value folders above it

    def __str__(self) -> str:
        return f"{self.location}/{self.member}" if self.member else str(self.location)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """The content, unpacked. It is seekable unless it was packed; then its `raw` is an `Unpacking`."""
        with ExitStack() as stack:
            stream = stored = stack.enter_context(self.location.open())
            if stored.size() < self.stored_size:
                raise self.damaged("it became shorter while it was read")
            try:
                if self.member:
                    stream = stack.enter_context(self._member_of(stored))
                start, _ = stream.read(10), stream.seek(0)
                for magic, unpack in _UNPACKERS.items():
                    stream = stack.enter_context(unpack(stream)) if re.match(magic, start) else stream
                yield io.BufferedReader(
                    stream if stream is stored else Unpacking(self, stream, stored), 2**16
                )
            except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                raise self.damaged(error) from error
            except UnicodeError as error:
                raise InputError(f"{self} is truncated, or data.encoding is wrong ({error}).") from error

    def open_seekable(self) -> pa.NativeFile:
        """For formats whose directory is at their end. One that was packed again is unpacked into memory."""
        with self.open() as stream:
            return self.location.open() if stream.seekable() else pa.BufferReader(stream.read())

    def _member_of(self, archive: pa.NativeFile) -> Any:
        try:
            return zipfile.ZipFile(archive).open(str(self.member))
        except RuntimeError as error:
            raise InputError(f"{self} is encrypted or packed unusually. Unzip it first.") from error

    def damaged(self, cause: object) -> LccfError:
        cause = " ".join(str(cause).split()).rstrip(".")
        if "AWS Error" in cause:  # Arrow raises the same class for a lost connection as for a broken file
            return LccfError(f"Cannot read {self}: {cause}. Run the same command again.")
        return InputError(f"{self} is truncated or damaged ({cause}). Copy or export it again.")

    def check_width(self, width: int) -> None:
        if width > self.config.max_columns:
            raise InputError(
                f"{self} has {width:,} columns, and the limit is {self.config.max_columns:,}. Reshape a "
                "matrix to a row for each event; otherwise check data.separator, or set "
                "data.check_size=false."
            )

    def check_unpacked_size(self, unpacked: int, stored: int) -> None:
        most = min(_MOST_UNPACKED_BYTES, max(HARMLESS_BYTES, _MOST_RATIO * stored))
        if self.config.check_size and unpacked > most:
            raise InputError(
                f"{self} unpacks from {stored:,} bytes to more than {most:,}. If that is right, set "
                "data.check_size=false."
            )


class Unpacking(io.RawIOBase):
    """Holds a library's stream of unpacked bytes to the limits on size."""

    def __init__(self, file: InputFile, stream: Any, stored: pa.NativeFile) -> None:
        self._file, self._stream, self._stored, self._start = file, stream, stored, stored.tell()
        self.unpacked = self.consumed = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self.unpacked, self.consumed = self.unpacked + count, self._stored.tell() - self._start
        self._file.check_unpacked_size(self.unpacked, self.consumed)
        return count


def find_files(root: Location, names: list[str], config: SourceConfig) -> tuple[list[InputFile], list[Guess]]:
    """The files in natural order (part-2 before part-10), and a guess that names any left out."""
    files: list[InputFile] = []
    documents: list[str] = []
    for name in _wanted(names, documents):
        location = root / name if name else root
        file = InputFile(location, config, location.info().size, partitions=_partitions(name))
        files += _members(file, documents) if file.stored_size else []
    left_out = Guess("data.path", None, f"not read as data: {listing(documents, 5)}")
    return files, [left_out] if documents else []


def matches(place: Location) -> tuple[Location, list[str]]:
    """A root, and names relative to it. A single file is its own root, with an empty name."""
    if place.info().is_file:
        return place, [""]
    if place.is_folder():
        root, paths = place, [file.path for file in place.children(recursive=True)]
    elif place.exists():
        raise InputError(f"{place} is a pipe or a device, which cannot be read twice. Save it to a file.")
    elif wildcard := re.search(r"[*?\[]", place.address):
        root, system = Location(place.address[: wildcard.end()]).parent, ArrowFSWrapper(place.filesystem)
        with place.explained("list"):
            found = system.glob(re.sub(r"(?<!/)\*\*+|\*\*+(?=[^/])", "*", place.path), detail=True)
            folders = [name for name, entry in found.items() if entry["type"] == "directory"]
            paths = [*(found.keys() - folders), *(name for folder in folders for name in system.find(folder))]
        if not paths:
            raise InputError(f"No file matches {place}. Check the path.")
    else:
        raise InputError(f"There is no file or folder at {place}. Check the path.")
    return root, [path.removeprefix(root.path).lstrip("/") for path in paths]


def _wanted(names: list[str], documents: list[str]) -> Iterator[str]:
    for name in sorted(set(names), key=lambda name: (_natural_order(name), name)):
        if _HIDDEN.search(name.removeprefix("./")):
            continue
        if _DOCUMENT.search(name):
            documents.append(name)
        else:
            yield name


def _natural_order(name: str) -> list[str | int]:
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"([0-9]+)", name))]


def _partitions(name: str) -> tuple[tuple[str, str], ...]:
    steps = name.replace("=__HIVE_DEFAULT_PARTITION__/", "=/").split("/")[:-1]
    return tuple((unquote(k), unquote(v)) for k, v in (step.split("=", 1) for step in steps if "=" in step))


def _members(file: InputFile, documents: list[str]) -> list[InputFile]:
    with file.location.open() as stored:
        if stored.read(4) != ZIP_MAGIC:
            return [file]
        try:
            entries = {
                entry.filename: entry for entry in zipfile.ZipFile(stored).infolist() if entry.file_size
            }
        except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
            raise file.damaged("the zip archive has no directory") from error
    file.check_unpacked_size(sum(entry.file_size for entry in entries.values()), file.stored_size)
    if entries.keys() & {"[Content_Types].xml", "mimetype"}:
        return [file]  # a workbook is a zip archive too
    return [
        InputFile(file.location, file.config, entries[n].compress_size, n, file.partitions + _partitions(n))
        for n in _wanted(list(entries), documents)
    ]
