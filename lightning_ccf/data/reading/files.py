"""From a file, folder, glob or archive to the list of files that hold the rows."""

import fnmatch
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import listing

ZIP_MAGIC = b"PK\x03\x04"
HARMLESS_BYTES = 32 * 2**20
_WILDCARD = re.compile(r"[*?\[]")
_DOCUMENT = re.compile(
    r"(readme|licen[sc]e)(\..*)?|manifest(\.json)?|thumbs\.db|desktop\.ini|.*\.(md|pdf|crc|md5|sha256|ya?ml)",
    re.IGNORECASE,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    location: Location
    stored_size: int
    member: str | None = None  # its name inside a zip archive
    partitions: tuple[tuple[str, str], ...] = ()  # the key=value folders above it

    def __str__(self) -> str:
        return f"{self.location}/{self.member}" if self.member else str(self.location)


def damaged(file: InputFile, cause: object) -> LccfError:
    cause = " ".join(str(cause).split()).rstrip(".")
    if "AWS Error" in cause:  # Arrow raises the same class for a lost connection as for a broken file
        return LccfError(f"Cannot read {file}: {cause}. Run the same command again.")
    return InputError(f"{file} is truncated or damaged ({cause}). Copy or export it again.")


def check_unpacked_size(file: InputFile, config: SourceConfig, unpacked: int, stored: int) -> None:
    if unpacked > config.max_decompressed_bytes:
        raise InputError(
            f"{file} unpacks to more than {config.max_decompressed_bytes:,} bytes. "
            "If that is right, raise data.max_decompressed_bytes."
        )
    if unpacked > max(HARMLESS_BYTES, config.max_compression_ratio * stored):
        raise InputError(
            f"{file} unpacks to more than {config.max_compression_ratio:g} times its size, unlike any usual "
            "table. If that is right, raise data.max_compression_ratio."
        )


def check_width(file: InputFile, config: SourceConfig, width: int) -> None:
    if width > config.max_columns:
        raise InputError(
            f"{file} has {width:,} columns, and the limit is {config.max_columns:,}. "
            "Check data.separator, or raise data.max_columns."
        )


def find_files(path: str, config: SourceConfig) -> tuple[list[InputFile], list[Guess]]:
    """The files in natural order (part-2 before part-10), and a guess that names any left out."""
    root, found = _matches(Location.of(path))
    files: list[InputFile] = []
    documents: list[str] = []
    for name in sorted(found, key=_natural_order):
        if _wanted(name, documents):
            location = root / name if name else root
            file = InputFile(location, location.info().size, partitions=_partitions(name))
            files += _members(file, config, documents) if file.stored_size else []
    if not files:
        raise InputError(f"{path} is empty: it holds no data. Check data.path.")
    return files, [
        Guess("data.path", None, f"not read as data: {listing(documents, 5)}")
    ] if documents else []


def _matches(place: Location) -> tuple[Location, list[str]]:
    """A root, and names relative to it. A single file is its own root, with an empty name."""
    if place.is_folder():
        return place, _names_under(place)
    if place.exists():
        if not place.info().is_file:
            raise InputError(f"{place} is a pipe or a device, which cannot be read twice. Save it to a file.")
        return place, [""]
    wildcard = _WILDCARD.search(place.address)
    if not wildcard:
        raise InputError(f"There is no file or folder at {place}. Check the path.")
    root = Location(place.address[: wildcard.start() + 1]).parent
    pattern = place.address.removeprefix(root.address).strip("/")
    names = list(dict.fromkeys(_glob(root, pattern.split("/"))))
    if not names:
        raise InputError(f"No file matches {place}. Check the path.")
    return root, names


def _names_under(folder: Location) -> list[str]:
    return [file.address.removeprefix(folder.address).lstrip("/") for file in folder.children(recursive=True)]


def _glob(folder: Location, steps: Sequence[str]) -> list[str]:
    if not steps:
        return _names_under(folder)
    names = _glob(folder, steps[1:]) if steps[0] == "**" else []
    rest = steps if steps[0] == "**" else steps[1:]
    for child in folder.children():
        if fnmatch.fnmatchcase(child.name, steps[0]):
            if child.is_folder():
                names += [f"{child.name}/{name}" for name in _glob(child, rest)]
            elif len(steps) == 1:
                names.append(child.name)
    return names


def _natural_order(name: str) -> list[str | int]:
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"([0-9]+)", name))]


def _wanted(name: str, documents: list[str]) -> bool:
    steps = name.split("/")
    if any(step.startswith((".", "_", "~$")) and "=" not in step for step in steps):
        return False
    if _DOCUMENT.fullmatch(steps[-1]):
        documents.append(name)
        return False
    return True


def _partitions(name: str) -> tuple[tuple[str, str], ...]:
    pairs = (step.split("=", 1) for step in name.split("/")[:-1] if "=" in step)
    return tuple((unquote(key), "" if value == _HIVE_NULL else unquote(value)) for key, value in pairs)


def _members(file: InputFile, config: SourceConfig, documents: list[str]) -> list[InputFile]:
    with file.location.open() as raw:
        if raw.read(4) != ZIP_MAGIC:
            return [file]
        try:
            entries = zipfile.ZipFile(raw).infolist()
        except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
            raise damaged(file, "the zip archive has no directory") from error
    check_unpacked_size(file, config, sum(entry.file_size for entry in entries), file.stored_size)
    if any(entry.filename in ("[Content_Types].xml", "mimetype") for entry in entries):
        return [file]  # a workbook is a zip archive too
    return [
        replace(
            file,
            member=entry.filename,
            stored_size=entry.compress_size,
            partitions=file.partitions + _partitions(entry.filename),
        )
        for entry in sorted(entries, key=lambda entry: _natural_order(entry.filename))
        if entry.file_size and _wanted(entry.filename.removeprefix("./"), documents)
    ]
