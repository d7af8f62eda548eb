"""Versioned manifests, which every stored format starts from."""

from dataclasses import dataclass
from typing import Any

from lightning_ccf import __version__
from lightning_ccf.core.compatibility import completed
from lightning_ccf.core.errors import InputError, UnusableFileError
from lightning_ccf.core.storage import Location

MANIFEST = "manifest.json"
# The release that wrote a manifest or began a run. 0.1.0 left it out.
WRITTEN_BY = "written_by"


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
        (folder / MANIFEST).write_json(self.stamp({WRITTEN_BY: __version__, **content}))

    def read_manifest(self, folder: Location) -> dict[str, Any]:
        if not (folder / MANIFEST).exists():
            raise InputError(f"There is no {self.name} at {folder}: it has no {MANIFEST}. {self.remedy}")
        try:
            manifest = (folder / MANIFEST).read_json()
        except ValueError as error:
            raise self.damaged(folder, f"{MANIFEST} is not JSON") from error
        manifest = self.check(manifest, folder)
        if isinstance(manifest.get("config"), dict):
            manifest["config"] = completed(manifest["config"])
        return manifest

    def is_at(self, folder: Location) -> bool:
        """Whether the folder claims to hold this format, sound or not."""
        manifest = folder / MANIFEST
        return folder.is_folder() and manifest.exists() and self.name.encode() in manifest.read_bytes()


# Every task's manifest has `task`, `fingerprint` (of the input), `settings` (the keys that shaped it)
# and `rows` (the number kept).
PREPARED = Format("prepared data set", 1, "Make it again with `lccf prepare`.")
MODEL = Format("saved model", 1, "Restore it from a copy, or make it with `lccf train`.")
CHECKPOINT = Format("checkpoint", 2, "Remove that file, and the run goes on from an earlier state.")
