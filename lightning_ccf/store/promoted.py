"""The folder that `lccf promote` fills: copies of runs, and one small file that says which is current.

A copy is whole before that file names it, and is removed only once it no longer does. So whenever a
promotion is killed, the old or the new model is current. The next one clears what it left.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lightning_ccf import __version__
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.formats import MANIFEST, WRITTEN_BY, Format

PROMOTED = Format("promoted folder", 1, "Remove current.json, and promote a run under models/ again.")
CURRENT, MODELS = "current.json", "models"
# In a copy, and written first: the files that are ours to remove.
_COPIED = ".copied.json"
_KEYS = {"fingerprint", "replaces", "forced"}
_HELD_OUT = "model/before-"


@dataclass(frozen=True)
class PromotedFolder:
    root: Location

    def entries(self) -> list[dict[str, Any]]:
        """The kept models, the current one first. Each has a `name`, which is that of its folder."""
        file = self.root / CURRENT
        if not (self.root.is_folder() and file.exists()):
            return []
        try:
            entries = PROMOTED.check(file.read_json(), self.root)["models"]
            if entries and all(entry["name"].isdecimal() and entry.keys() >= _KEYS for entry in entries):
                return list(entries)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise PROMOTED.damaged(self.root, f"{CURRENT} names no model")

    def copies(self) -> list[Location]:
        """The kept models' own run folders. A run has none, whatever its user keeps in it."""
        entries = [] if (self.root / "model" / MANIFEST).exists() else self.entries()
        return [self.root / MODELS / entry["name"] for entry in entries]

    def current(self) -> Location | None:
        return next(iter(self.copies()), None)

    def add(self, files: Mapping[str, Location], about: Mapping[str, Any], is_repeat: bool) -> Location:
        """Copy a run's files, given by their names in the copy, and make that current.

        If it repeats the current one, that is the first to be pruned: a rollback needs one that differs.
        """
        taken = (int(each.name) for each in (self.root / MODELS).children() if each.name.isdecimal())
        copy = self.root / MODELS / f"{max(taken, default=0) + 1:06d}"
        # A link to a file outside would let whoever edits that file change a served model.
        own = {_identity(file) for file in (self.root / MODELS).children(recursive=True)} - {None}
        # `lccf audit FOLDER` writes its files into the copy.
        (copy / _COPIED).write_json(list({**files, "audit.json": None, "audit.html": None}))
        for name, file in files.items():
            file.copy_to(copy / name, may_link=_identity(file) in own)
            # An update links to these files, and must not be a way to write into them.
            if copy.is_local and name.startswith("model/"):
                with suppress(OSError):
                    os.chmod((copy / name).path, os.stat((copy / name).path).st_mode & ~0o222)
        earlier = self.entries()
        self._write([{"name": copy.name, **about}, *earlier[is_repeat:], *earlier[:is_repeat]])
        return copy

    def prune(self, keep: int) -> None:
        """Keep the current copy, and the served part of `keep` earlier ones. Remove all others."""
        kept = (entries := self.entries())[: keep + 1]
        if kept != entries:
            self._write(kept)
        names = [entry["name"] for entry in kept]
        for copy in (self.root / MODELS).children():
            if copy.name not in names[:1] and copy.is_folder() and (copy / _COPIED).exists():
                _remove(copy, _HELD_OUT if copy.name in names else "")

    def _write(self, entries: list[dict[str, Any]]) -> None:
        (self.root / CURRENT).write_json(PROMOTED.stamp({WRITTEN_BY: __version__, "models": entries}))


def _identity(file: Location) -> tuple[int, int] | None:
    with suppress(OSError):
        return ((found := os.stat(file.path)).st_dev, found.st_ino) if file.is_local else None
    return None


def _remove(copy: Location, prefix: str) -> None:
    """Remove our files whose names start so, and the folders that this leaves empty."""
    names = [name for name in (copy / _COPIED).read_json() if name.startswith(prefix) and ".." not in name]
    # A reader that is still loading this copy checks the model's manifest last.
    for name in sorted(names, key=lambda each: each != f"model/{MANIFEST}"):
        (copy / name).delete()
    folders = {name.rsplit("/", depth)[0] for name in names for depth in range(1, name.count("/") + 1)}
    for folder in sorted(folders, key=len, reverse=True):
        if not (copy / folder).children():
            (copy / folder).delete()
    if not prefix:
        (copy if [each.name for each in copy.children()] == [_COPIED] else copy / _COPIED).delete()
