"""Versioned manifests, which every stored format starts from."""

from dataclasses import dataclass
from typing import Any

from pyarrow.fs import FileSelector

from lightning_ccf import __version__
from lightning_ccf.core.errors import InputError, UnusableFileError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.migrations.manifests import migrated_manifest

MANIFEST = "manifest.json"
# The release that wrote a manifest or began a run.
WRITTEN_BY = "written_by"
# The bytes of each file beside a manifest, by which a file of any kind is known to be whole.
SIZES = "sizes"


def file_sizes(folder: Location) -> dict[str, int]:
    """By each file's path within the folder, from one listing. Hidden files and the manifest are left out."""
    with folder.explained("list"):
        found = folder.filesystem.get_file_info(
            FileSelector(folder.path, allow_not_found=True, recursive=True)
        )
    sizes = {each.path.removeprefix(folder.path): each.size for each in found if each.is_file}
    return {path[1:]: sizes[path] for path in sorted(sizes) if "/." not in path and path[1:] != MANIFEST}


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    remedy: str

    def stamp(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def damaged(self, place: Location, cause: object) -> InputError:
        return UnusableFileError(f"The {self.name} at {place} is damaged: {cause}. {self.remedy}")

    def check(self, manifest: Any, place: Location) -> dict[str, Any]:
        if not isinstance(manifest, dict) or manifest.get("format") != self.name:
            raise self.damaged(place, f"its manifest does not describe a {self.name}")
        version = manifest.get("version")
        if not isinstance(version, int) or version < 1:
            raise self.damaged(place, "its manifest has no format version")
        if version > self.version:
            raise InputError(
                f"The {self.name} at {place} has format version {version}, and this release reads "
                f"up to version {self.version}. Upgrade lightning-ccf."
            )
        return manifest

    def write_manifest(self, folder: Location, content: dict[str, Any]) -> None:
        """Call this last: a folder counts as complete once it has a manifest."""
        (folder / MANIFEST).write_json(
            self.stamp({**content, WRITTEN_BY: __version__, SIZES: file_sizes(folder)})
        )

    def read_manifest(self, folder: Location) -> dict[str, Any]:
        if not (folder / MANIFEST).exists():
            raise InputError(f"There is no {self.name} at {folder}: it has no {MANIFEST}. {self.remedy}")
        try:
            manifest = (folder / MANIFEST).read_json()
        except ValueError as error:
            raise self.damaged(folder, f"{MANIFEST} is not JSON") from error
        return migrated_manifest(self.check(manifest, folder))

    def is_at(self, folder: Location) -> bool:
        """Whether the folder claims to hold this format, sound or not."""
        manifest = folder / MANIFEST
        if not (folder.is_folder() and manifest.exists()):
            return False
        content = manifest.read_bytes()
        # One that is cut short may end before its name.
        return self.name.encode() in content or f'{{\n  "format": "{self.name}'.encode().startswith(content)


_AGAIN = "repeat the command that made the run (for `train`: lccf train RUN/config.yaml --out RUN)"
# Every task's manifest has `task`, `fingerprint` (of the input), `settings` (the keys that shaped it)
# and `rows` (the number kept).
PREPARED = Format(
    "prepared data set", 3, f"Make it again with the same `lccf prepare`; if it lies in a run, {_AGAIN}."
)
MODEL = Format(
    "saved model", 3, f"Restore it from a copy. To rebuild it from its run's checkpoints, {_AGAIN}."
)
CHECKPOINT = Format("checkpoint", 2, "Remove that file, and the run goes on from an earlier state.")
