"""The folder that `lccf train` fills."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import differences, read_yaml, to_yaml
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import MODEL, PREPARED
from lightning_ccf.core.storage import Location

LOCK_FILE = ".lock"
STAGED_INPUT = ".input"


def refuse_other_files(folder: Location, others: Sequence[Location]) -> None:
    if others:
        raise InputError(f"{folder} holds other files ({others[0].name}). Give --out a new or empty folder.")


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def open(cls, place: str | os.PathLike[str] | Location) -> "RunFolder":
        """A run with a saved model. A model's own folder, copied anywhere, counts as one."""
        run = cls(Location.of(place))
        if not run.root.exists():
            raise InputError(f"There is no run at {run.root}. Make one with `lccf train CONFIG --out RUN`.")
        MODEL.read_manifest(run.model)
        return run

    @property
    def model(self) -> Location:
        return self.root if MODEL.is_at(self.root) else self.root / "model"

    @property
    def prepared(self) -> Location:
        """The run's own prepared data, or the data set that `data.path` named."""
        own = self.root / "prepared"
        if own.exists() or not self.config_file.exists():
            return own
        path = self._stored_config()["data"].get("path")
        return Location.of(path) if path and PREPARED.is_at(Location.of(path)) else own

    @property
    def config_file(self) -> Location:
        return self.root / "config.yaml"

    @property
    def metrics_file(self) -> Location:
        return self.root / "metrics.json"

    @property
    def report_file(self) -> Location:
        return self.root / "report.html"

    def settings(self) -> dict[str, Any]:
        """The resolved config that the saved model was trained with."""
        return dict(MODEL.read_manifest(self.model)["config"])

    def metrics(self) -> dict[str, Any]:
        if not self.metrics_file.exists():
            raise InputError(f"{self.root} has no metrics.json. Run its `lccf train` command again.")
        return dict(self.metrics_file.read_json())

    def claim(self, config: RunConfig, fingerprint: str, also: Mapping[str, Any] | None = None) -> None:
        """Make this folder the run's, or check that it is the same run already.

        `also` is what the run depends on beyond the config's training keys, such as a search space.
        """
        settings = config.results_depend_on() | dict(also or {})
        # Data is known by its content, so it may move between an interruption and the resumption.
        for key in config.data.place_keys():
            del settings["data"][key]
        identity = self._identity_file.read_json() if self._identity_file.exists() else {}
        others = [entry for entry in self.root.children() if entry.name not in (LOCK_FILE, STAGED_INPUT)]
        if others and not identity:
            raise InputError(
                f"{self.root} holds other files ({others[0].name}), and nothing is overwritten. "
                "Give --out a new or empty folder."
            )
        if "settings" in identity:
            self._require_same(identity, settings, fingerprint)
        else:
            (self.root / "prepared").delete()
            self._identity_file.write_json({"settings": settings, "fingerprint": fingerprint})
        if not self.metrics_file.exists():
            self.config_file.write_bytes(to_yaml(config.plain()))

    def release_if_untrained(self) -> None:
        """After a mistake in the input, let the corrected command use this folder. Nothing is lost."""
        if not any((self.root / name).exists() for name in ("checkpoints", "model")):
            self._identity_file.write_json({"released": True})

    @property
    def _identity_file(self) -> Location:
        return self.root / "identity.json"

    def _require_same(
        self, identity: Mapping[str, Any], settings: Mapping[str, Any], fingerprint: str
    ) -> None:
        # Keys that a later release adds are not in the stored settings, and do not count as a change.
        changes = differences(identity["settings"], settings, only_known=True)
        if identity["fingerprint"] != fingerprint:
            changes.append(
                f"  the data's content: fingerprint was {identity['fingerprint']}, now {fingerprint}"
            )
        if changes:
            raise InputError(
                f"{self.root} holds a different run, and is never overwritten:\n"
                + "\n".join(changes)
                + "\nUndo the change to resume it, or give --out a new folder."
            )

    def _stored_config(self) -> dict[str, Any]:
        return read_yaml(self.config_file.read_bytes(), self.config_file)
