"""Files and folders on a local or shared disk, or in an object store."""

import errno
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from lightning_ccf.core.errors import InputError, LccfError, UnusableFileError
from lightning_ccf.core.object_stores import STORES, ObjectStore

# Only Azure's addresses have an @, between the container and the account's host.
_BUCKET = re.compile(r"(s3|gs|az)://[^/@]*(/|$)|abfss?://[^/@:]+(@[^/@:]+)?(/|$)")
_PARTIAL_SUFFIX = ".partial"
_COPIED_AT_ONCE = 2**24


@dataclass(frozen=True)
class Location:
    """An absolute address. It holds no client and no credentials, so it can travel to any worker."""

    address: str

    @classmethod
    def of(cls, place: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        scheme, is_address, _ = text.partition("://")
        if not is_address:
            return cls(os.path.abspath(os.path.expanduser(text)))
        if scheme not in STORES:
            raise InputError(
                f"Cannot open a {scheme}:// address. Use a path, s3://, gs://, az:// or abfss://."
            )
        if not _BUCKET.match(text) or re.search(r"[?&](sig|X-Amz-Signature|X-Goog-Signature)=", text):
            raise InputError(
                "An address must not hold credentials, since runs record it. Set the store's own variables "
                "instead, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AZURE_STORAGE_SAS_TOKEN."
            )
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.address.rstrip('/')}/{name}")

    @property
    def store(self) -> ObjectStore | None:
        return STORES.get(self.address.partition("://")[0]) if "://" in self.address else None

    @property
    def is_local(self) -> bool:
        return self.store is None

    @property
    def bucket(self) -> str:
        """As the address spells it, which on Azure may include the account's host."""
        return self.address.split("/")[2]

    @property
    def path(self) -> str:
        """The address as `filesystem` wants it."""
        if self.is_local:
            return self.address
        return "/".join([self.bucket.partition("@")[0], *self.address.split("/")[3:]])

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.address.rpartition("/")[0] or "/")

    @property
    def filesystem(self) -> pafs.FileSystem:
        return self.store.client(self.bucket) if self.store else pafs.LocalFileSystem()

    def resolved(self) -> "Location":
        """The same place, by an address without links."""
        return Location(os.path.realpath(self.address)) if self.is_local else self

    def info(self) -> pafs.FileInfo:
        with self.explained("reach"):
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == pafs.FileType.Directory)

    def children(self, recursive: bool = False) -> list["Location"]:
        """Entries in name order, without half-written files; with `recursive`, files only."""
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self.explained("list"):
            found = self.filesystem.get_file_info(selector)
        paths = sorted(entry.path.rstrip("/") for entry in found if entry.is_file or not recursive)
        names = (path.removeprefix(self.path).lstrip("/") for path in paths)
        return [self / name for name in names if name and not name.endswith(_PARTIAL_SUFFIX)]

    def open(self) -> pa.NativeFile:
        """The file's raw bytes, seekable."""
        with self.explained("read"):
            return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file, self.explained("read"):
            return bytes(file.read())

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        """A stream whose content replaces this file all at once, and only if the block succeeds."""
        with self.explained("write"), self._renamed() if self.is_local else self._uploaded() as stream:
            yield stream

    @contextmanager
    def _renamed(self) -> Iterator[pa.NativeFile]:
        partial = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}{_PARTIAL_SUFFIX}"
        try:
            os.makedirs(self.parent.path, exist_ok=True)
            with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                yield stream
            self.filesystem.move(partial.path, self.path)
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(partial.path)
            raise

    @contextmanager
    def _uploaded(self) -> Iterator[pa.NativeFile]:
        """S3 renames by a copy of at most 5 GiB, and Arrow cannot call off an upload that has begun.

        So the content waits on the local disk until it is whole. The upload itself is atomic.
        """
        with tempfile.TemporaryDirectory(prefix="lccf-upload-") as folder:
            whole = os.path.join(folder, "content")
            with pa.OSFile(whole, "wb") as stream:
                yield stream
            pafs.copy_files(whole, self.path, pafs.LocalFileSystem(), self.filesystem)

    @contextmanager
    def adding(self) -> Iterator["Location"]:
        """A scratch folder whose entries, all new to this folder, join it only if the block succeeds."""
        with self.explained("write"):
            # Only within one file system is a rename atomic.
            folders = (each for each in (Path(self.path), *Path(self.path).parents) if each.is_dir())
            near = next(folders) if self.is_local else None
            with tempfile.TemporaryDirectory(_PARTIAL_SUFFIX, ".", near) as top:
                os.mkdir((scratch := Location(top) / "new").path)
                yield scratch
                self._take(scratch)

    def _take(self, scratch: "Location") -> None:
        if self.is_local and not self.exists():
            os.renames(scratch.path, self.path)
            return
        entries = scratch.children()
        try:
            if self.is_local:
                for entry in entries:
                    os.rename(entry.path, (self / entry.name).path)
            else:
                # A copy of the whole folder would ask about the bucket, which rights to a prefix forbid.
                for file in scratch.children(recursive=True):
                    target = self.path + file.path.removeprefix(scratch.path)
                    pafs.copy_files(file.path, target, pafs.LocalFileSystem(), self.filesystem)
        except BaseException:
            for entry in entries:
                (self / entry.name).delete()
            raise

    def write_bytes(self, content: bytes) -> None:
        if self.is_local:
            with self.writer() as stream:
                stream.write(content)
            return
        # An upload is atomic by itself.
        with self.explained("write"), self.filesystem.open_output_stream(self.path, None) as stream:
            stream.write(content)

    def copy_to(self, target: "Location", may_link: bool = False) -> None:
        """Copy this file, all at once. A hard link takes no room, and is safe if neither is ever edited."""
        if may_link and self.is_local and target.is_local:
            target.delete()
            # Not every disk has links, and none has them to another disk.
            with suppress(OSError):
                os.makedirs(target.parent.path, exist_ok=True)
                return os.link(self.path, target.path)
        with self.open() as source, target.writer() as stream:
            return shutil.copyfileobj(source, stream, _COPIED_AT_ONCE)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        kind = self.info().type
        with self.explained("remove"):
            if kind == pafs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind == pafs.FileType.File:
                self.filesystem.delete_file(self.path)

    def _refresh(self) -> None:
        """NFS remembers a missing name for a minute, and so hides what another node wrote since.

        Opening a folder makes it ask the server again.
        """
        with suppress(FileNotFoundError, NotADirectoryError):
            for folder in reversed(Path(self.path).parents) if self.is_local else ():
                with suppress(PermissionError):
                    os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        """Turns the file system's errors into ones that name this place and the fix."""
        try:
            self._refresh()
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise LccfError(
                    f"Cannot {action} {self}: the disk is full. What was saved before is intact. "
                    "Free some space and run the same command again."
                ) from error
            if self.store:
                raise LccfError(f"Cannot {action} {self}: {error}\nCheck {self.store.settings}.") from None
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise UnusableFileError(
                f"Cannot {action} {self}: {reason}. Check the path and its rights."
            ) from error
