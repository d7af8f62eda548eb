"""Whether writing to one place would harm what is read from another, however the two are spelled."""

import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product

from lightning_ccf.core.storage import Location

Steps = tuple[str, ...]
# Readers pass over files and folders whose names start so.
_HIDDEN = (".", "_")
_A_PART = "part-00000.parquet"


def would_replace(out: Location, read: Location) -> bool:
    """Whether `out` is the file or folder `read`, or one of the files that it stands for."""
    if out.is_local and read.is_local and os.path.exists(out.path):
        return any(os.path.exists(file) and os.path.samefile(out.path, file) for file in _local_files(read))
    return bool(_spellings(out) & _spellings(read))


def would_join(out: Location, read: Location) -> bool:
    """Whether what is written to `out` would lie in the folder `read`, or match the glob `read`."""
    literal = read.is_local and os.path.exists(read.path)
    for steps, pattern in product(_spellings(out), _spellings(read)):
        # A folder of results is filled with parts.
        steps = steps if "." in steps[-1] else (*steps, _A_PART)
        for below in _steps_below(steps, pattern, literal):
            if not any(step.startswith(_HIDDEN) for step in below):
                return True
    return False


def steps_within(folder: Location, read: Location) -> Steps | None:
    """The names that lead from `folder` down to `read`, or None if it does not hold it."""
    for outer, inner in product(_spellings(folder), _spellings(read)):
        if len(inner) > len(outer) and inner[: len(outer)] == outer:
            return inner[len(outer) :]
    return None


def _spellings(place: Location) -> set[Steps]:
    """A link counts both where it lies and where it leads."""
    if place.store:
        return {(f"{place.store.name}:", *posixpath.normpath(place.path).strip("/").split("/"))}
    paths = (os.path.realpath(place.path), os.path.join(os.path.realpath(place.parent.path), place.name))
    return {tuple(path.rstrip("/").split("/")) for path in paths}


def _local_files(read: Location) -> Iterator[str]:
    """A folder or glob may hold links to files that lie elsewhere."""
    for match in [read.path] if os.path.exists(read.path) else glob.iglob(read.path, recursive=True):
        yield match
        for folder, _, names in os.walk(match, followlinks=True):
            yield from (os.path.join(folder, name) for name in names)


def _steps_below(steps: Sequence[str], pattern: Sequence[str], literal: bool) -> Iterator[Sequence[str]]:
    """For each way in which the pattern matches the first steps, the steps that are left."""
    if not pattern:
        yield steps
    elif pattern[0] == "**" and not literal:
        for skipped in range(len(steps) + 1):
            yield from _steps_below(steps[skipped:], pattern[1:], literal)
    elif steps and (steps[0] == pattern[0] or (not literal and fnmatchcase(steps[0], pattern[0]))):
        yield from _steps_below(steps[1:], pattern[1:], literal)
