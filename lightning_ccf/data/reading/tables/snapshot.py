"""What Delta Lake and Iceberg have in common: a table at one version, made of files."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import Layout

# A manifest records a snapshot as the table's `id` and its `version`.
Mark = Mapping[str, Any]
Openers = Mapping[str, Callable[[], Layout | None]]
_held: ContextVar[dict[str, int] | None] = ContextVar("held versions", default=None)


class Table(ABC):
    """`id` stays when the table changes or moves. `version` is its current one."""

    place: Location
    id: str
    version: int

    @abstractmethod
    def files(self, version: int) -> Openers:
        """How to open each file, under a name that changes when rows of it are deleted."""

    def mark(self) -> Mark:
        held = _held.get()
        version = self.version if held is None else held.setdefault(self.id, self.version)
        return {"id": self.id, "version": version}

    @contextmanager
    def explained(self) -> Iterator[None]:
        """The libraries raise errors of many classes, some of them from Rust."""
        try:
            yield
        except LccfError:
            raise
        except Exception as error:
            raise InputError(f"Cannot read the table {self.place}: {' '.join(str(error).split())}") from error


@contextmanager
def steady_tables() -> Iterator[None]:
    """Within this, a table that others go on writing is always read at the version that was read first."""
    token = _held.set({})
    try:
        yield
    finally:
        _held.reset(token)


def hold(mark: Mark) -> None:
    """Read that table at that version, for the rest of `steady_tables`."""
    held = _held.get()
    assert held is not None
    held[mark["id"]] = mark["version"]


def located(address: str) -> Location:
    """A table's metadata names its files as Hadoop does."""
    return Location.of(re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:(//)?", "", address)))
