"""Finds the stored files that are cut short, altered or missing. It holds one block of a file at a time."""

import json
import struct
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import UnusableFileError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.formats import MANIFEST, SIZES, Format, file_sizes

_BLOCK_BYTES = 2**24
_EVENT_FRAME_BYTES = 16


def damaged_files(folder: Location, kind: Format) -> list[Location]:
    """The damaged or missing files of a saved model or a prepared data set that has a manifest."""
    try:
        manifest = kind.read_manifest(folder)
    except UnusableFileError as error:
        if isinstance(error.__cause__, OSError):
            raise
        return [folder / MANIFEST]
    wrong = resized_files(folder, manifest)
    others = (folder / name for name in manifest[SIZES] if not name.startswith("rejected"))
    return wrong + [file for file in others if file not in wrong and not is_sound(file)]


def resized_files(folder: Location, manifest: Mapping[str, Any]) -> list[Location]:
    """The files that are missing or differ in size from the manifest. No file is opened.

    The rejected rows are left out, since users are free to edit or remove them.
    """
    found = file_sizes(folder)
    return [
        folder / name
        for name, size in manifest[SIZES].items()
        if not name.startswith("rejected") and (name not in found or size not in (None, found[name]))
    ]


def is_sound(file: Location, checksums: bool = True) -> bool:
    """Whether a Parquet, JSON, HTML or tensor file reads to its end. A file with another suffix passes.

    Without `checksums`, only the length of a tensor file is checked.
    """
    checks = _CHECKS | {"safetensors": partial(_tensors, checksums=checksums)}
    check = checks.get(file.name.rpartition(".")[2])
    if check is None:
        return True
    with file.open() as stream:
        try:
            return bool(check(stream))
        except (ValueError, KeyError, TypeError, struct.error, pa.ArrowException):
            return False
        except OSError as error:
            # Arrow raises this class for a page with a wrong checksum, and for a store that is out of reach.
            if error.errno is None and "AWS Error" not in str(error):
                return False
            with file.explained("read"):
                raise


def epochs_logged(file: Location) -> int:
    """The number of records in a curve's CSV or TensorBoard file, or 0 if the last is cut short."""
    content, at, count = file.read_bytes(), 0, 0
    if file.name.endswith(".csv"):
        return content.count(b"\n") - 1 if content.endswith(b"\n") else 0
    while at + _EVENT_FRAME_BYTES <= len(content):
        at, count = at + _EVENT_FRAME_BYTES + struct.unpack_from("<Q", content, at)[0], count + 1
    return count if at == len(content) else 0


def _parquet(stream: pa.NativeFile) -> bool:
    for _ in pq.ParquetFile(stream, page_checksum_verification=True).iter_batches(use_threads=False):
        pass
    return True


def _tensors(stream: pa.NativeFile, checksums: bool) -> bool:
    """The header is parsed here because the library opens only local files, and this one may be on S3."""
    (length,) = struct.unpack("<Q", stream.read(8))
    header = json.loads(stream.read(min(length, stream.size())))
    checksum, _, note = header.pop("__metadata__", {}).get("lccf", "").partition(" ")
    spans = [header[name]["data_offsets"] for name in sorted(header)]
    if 8 + length + max((end for _, end in spans), default=0) != stream.size():
        return False
    if not (checksums and checksum):
        return True
    found = zlib.crc32(note.encode())
    for start, end in spans:
        for at in range(start, end, _BLOCK_BYTES):
            found = zlib.crc32(stream.read_at(min(_BLOCK_BYTES, end - at), 8 + length + at), found)
    return bool(checksum == f"{found:08x}")


_CHECKS: dict[str, Callable[[pa.NativeFile], bool]] = {
    "parquet": _parquet,
    "json": lambda stream: json.loads(stream.read()) is not None,
    "html": lambda stream: stream.read().rstrip().endswith(b"</html>"),
}
