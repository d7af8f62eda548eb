"""The folder that `lccf train` fills."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from lightning_ccf import __version__
from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import differences, flatten, with_overrides
from lightning_ccf.core.errors import InputError, UnusableFileError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.store.config_files import (
    MAKE_AGAIN,
    config_yaml,
    is_whole_config,
    read_config,
    read_stored,
)
from lightning_ccf.store.damage import resized_files
from lightning_ccf.store.formats import MODEL, PREPARED, WRITTEN_BY
from lightning_ccf.store.migrations.configs import (
    VERSION,
    VERSION_KEY,
    version_of,
    version_of_defaults,
)
from lightning_ccf.store.migrations.manifests import migrated_identity
from lightning_ccf.store.promoted import PromotedFolder

LOCK_FILE = ".lock"
STAGED_INPUT = ".input"
# In a data set that `lccf prepare` made: the settings that name its raw files.
SOURCES_FILE = ".sources.json"
# In the identity of a run that `lccf update` made: the fingerprint of the model that it went on from.
UPDATES = "updates"
SEARCH_VERBS = ("tune", "compare")
_DAMAGED = "damaged"
_FAILURE = "failure.txt"


def refuse_other_files(folder: Location, others: Sequence[Location]) -> None:
    if others:
        raise InputError(f"{folder} holds other files ({others[0].name}). Give --out a new or empty folder.")


@dataclass(frozen=True)
class RunFolder:
    root: Location

    # What `train`, `tune` and `compare` write. Anything else in the folder is the user's own.
    ENTRIES: ClassVar = frozenset(
        {"config.yaml", "identity.json", "metrics.json", "report.html", "model", "prepared", "checkpoints"}
        | {"logs", "per_user", "per_rating", "baselines", STAGED_INPUT, LOCK_FILE, _FAILURE}
        | {"best.yaml", "best.html", "trials", "trials.parquet", "stages"}
        | {"arms", "runs", "comparison.parquet", "verdict.json"}
    )

    @classmethod
    def at(cls, place: str | os.PathLike[str] | Location) -> "RunFolder":
        """The run that a link or a promoted folder stands for now. Either may move on while it is in use."""
        root = Location.of(place).resolved()
        return cls(PromotedFolder(root).current() or root)

    @classmethod
    def open(cls, place: str | os.PathLike[str] | Location) -> "RunFolder":
        """A run with a saved model. A model's own folder, copied anywhere, counts as one."""
        run = cls.at(place)
        if not run.root.exists():
            raise InputError(f"There is no run at {run.root}. Make one with `lccf train CONFIG --out RUN`.")
        for file in resized_files(run.model, MODEL.read_manifest(run.model)):
            name = file.address.removeprefix(f"{run.model}/")
            # Serving does without the earlier models. What reads one checks it then.
            if not name.startswith("before-"):
                raise MODEL.damaged(run.model, f"{name} is missing, cut short or changed")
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
        path = self.stored_config()["data"].get("path")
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
        try:
            return dict(self.metrics_file.read_json())
        except ValueError as error:
            raise UnusableFileError(
                f"{self.metrics_file} is damaged: it is not JSON. {MAKE_AGAIN}"
            ) from error

    @property
    def is_claimed(self) -> bool:
        """Whether a run has begun in this folder."""
        return self._identity_file.exists()

    @property
    def updates(self) -> str | None:
        """The fingerprint of the model that this run went on from, if it is an update."""
        return self.identity().get("settings", {}).get(UPDATES)

    @property
    def holds_a_run(self) -> bool:
        """Whether this is a run, begun or finished, or a model's own folder."""
        return self.root.is_folder() and (self.is_claimed or MODEL.is_at(self.model))

    def own_entries(self) -> list[Location]:
        """The files and folders that make up the run. Of a model's own folder, that is all but CSV files."""
        if self.model == self.root:
            return [entry for entry in self.root.children() if not entry.name.endswith((".csv", ".html"))]
        return [entry for entry in self.root.children() if entry.name in self.ENTRIES]

    @property
    def version_of_defaults(self) -> int:
        """The version whose defaults the run began from. If the identity is damaged, config.yaml tells."""
        identity = self.identity()
        with suppress(InputError):
            if _DAMAGED in identity:
                stored = read_stored(self.config_file)
                return version_of_defaults(stored, version_of(stored) or VERSION)
        return int(identity.get(VERSION_KEY, VERSION))

    def stored_plan(self, verb: str, config: RunConfig, keys: Sequence[str]) -> dict[str, Any] | None:
        """The plan that this search or comparison began with, if `config` asks for it by the same `keys`.

        The shipped spaces and standard arms that those keys name may have changed since.
        """
        plan = self.identity().get("settings", {}).get(verb)
        if plan is None or not self.config_file.exists():
            return None
        try:
            stored, now = self.stored_config(), config.plain()
        except UnusableFileError:
            return None
        places = (key.split(".") for key in keys)
        return plan if all(stored[section][name] == now[section][name] for section, name in places) else None

    def claim(self, config: RunConfig, fingerprint: str, also: Mapping[str, Any] | None = None) -> None:
        """Make this folder the run's, or check that it is the same run already.

        `also` is what the run depends on beyond the config's training keys, such as a search space.
        """
        settings = config.results_depend_on() | dict(also or {})
        # Data is known by its content, so it may move between an interruption and the resumption.
        for key in config.data.place_keys():
            del settings["data"][key]
        identity = self.identity()
        others = [entry for entry in self.root.children() if entry.name not in (LOCK_FILE, STAGED_INPUT)]
        if others and not identity:
            raise InputError(
                f"{self.root} holds other files ({others[0].name}), and nothing is overwritten. "
                "Give --out a new or empty folder."
            )
        if _DAMAGED in identity:
            identity = self._restore_identity(config, settings, fingerprint)
        if "settings" in identity:
            if "task" not in (also or {}):
                # One training may go on with other workers. Searches name shared stages by their settings.
                settings["scaling"]["workers"] = self.first_workers(config)
            self._require_same(identity, settings, fingerprint, config)
        else:
            (self.root / "prepared").delete()
            self._write_identity(settings, fingerprint, VERSION)
        if not self.metrics_file.exists():
            if self.config_file.exists() and not is_whole_config(self.config_file):
                say(f"Warning: {self.config_file} is damaged. It is made again.")
            self.write_config(config)

    def write_config(self, config: RunConfig) -> None:
        self.config_file.write_bytes(config_yaml(self.with_own_data(config.plain())))

    def with_own_data(self, settings: dict[str, Any]) -> dict[str, Any]:
        """This run's config, with `data.path` at the data that the run holds, wherever the run lies now."""
        if self.updates:
            # The path that an update was given has only the newest events.
            return with_overrides(settings, {"data.path": str(self.root / "prepared")})
        _, is_staged, rest = str(flatten(settings).get("data.path")).rpartition(f"/{STAGED_INPUT}/")
        own = self.root / STAGED_INPUT / rest
        return with_overrides(settings, {"data.path": str(own)}) if is_staged and own.exists() else settings

    def first_workers(self, config: RunConfig) -> Any:
        """`scaling.workers` as the run's first command gave it."""
        return self.identity().get("settings", config.results_depend_on())["scaling"]["workers"]

    @property
    def failure(self) -> str | None:
        """Why the run's last command refused its input."""
        file = self.root / _FAILURE
        return file.read_bytes().decode(errors="replace") if file.exists() else None

    def note_failure(self, cause: InputError | None) -> None:
        if cause is None:
            (self.root / _FAILURE).delete()
        else:
            (self.root / _FAILURE).write_bytes(str(cause).encode(errors="replace"))

    def release_if_untrained(self) -> None:
        """After a mistake in the input, let the corrected command use this folder. Nothing is lost."""
        if not any((self.root / name).exists() for name in ("checkpoints", "model")):
            self._identity_file.write_json({"released": True})

    @property
    def _identity_file(self) -> Location:
        return self.root / "identity.json"

    def identity(self) -> dict[str, Any]:
        if not self.is_claimed:
            return {}
        content = self._identity_file.read_bytes()
        try:
            return migrated_identity(dict(json.loads(content)))
        except (ValueError, TypeError, KeyError):
            return {_DAMAGED: True}

    def _write_identity(self, settings: Mapping[str, Any], fingerprint: str, version: int) -> None:
        stamp = {WRITTEN_BY: __version__, VERSION_KEY: version}
        self._identity_file.write_json(stamp | {"settings": settings, "fingerprint": fingerprint})

    def _restore_identity(
        self, config: RunConfig, settings: Mapping[str, Any], fingerprint: str
    ) -> dict[str, Any]:
        """From this command, once it is seen to agree with config.yaml and the prepared data."""
        try:
            stored = flatten(self.stored_config())
        except InputError as error:
            raise UnusableFileError(
                f"{self._identity_file} and {self.config_file} are both damaged, so nothing tells which run "
                "this is. Restore one of them from a copy, or give --out a new folder."
            ) from error
        now = flatten(settings)
        # A finished search's config.yaml is that of its best trial.
        varied = [
            key.split(".", 3)[3] for key in now if key.startswith(("tune.space.keys.", "tune.space.control."))
        ]
        known = {
            key: stored[key]
            for key in now.keys() & stored.keys()
            if not any(each.startswith(f"{key}.") for each in varied)
        }
        marks = {"checkpoints": "", "trials": "tune ", "runs": "compare ", "arms": "compare "}
        verbs = [verb for name, verb in marks.items() if (self.root / name).exists()]
        known["task"] = verbs[-1] + stored["task"] if verbs else settings["task"]
        if PREPARED.is_at(self.root / "prepared"):
            before = PREPARED.read_manifest(self.root / "prepared")["fingerprint"]
        else:
            before = (
                fingerprint if stored["data.path"] == config.data.path else f"that of {stored['data.path']}"
            )
        self._require_same({"settings": now | known, "fingerprint": before}, settings, fingerprint, config)
        say(f"Warning: {self._identity_file} is damaged. This command fits config.yaml, and restores it.")
        self._write_identity(settings, fingerprint, self.version_of_defaults)
        return self.identity()

    def _require_same(
        self, identity: Mapping[str, Any], settings: Mapping[str, Any], fingerprint: str, config: RunConfig
    ) -> None:
        stored = flatten(identity["settings"])
        # A plan's entries are the user's own, so one more is a change, unless it is an option left off.
        added = {
            key for key, value in flatten(settings).items() if value and key.partition(".")[0] in SEARCH_VERBS
        }
        changes = differences(stored, settings, type(config)(task=config.task).results_depend_on())
        changes += [f"  {key}: was not set" for key in sorted(added - stored.keys())]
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

    def stored_config(self) -> dict[str, Any]:
        return read_config(self.config_file)
