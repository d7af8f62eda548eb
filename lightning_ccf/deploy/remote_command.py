"""A command line made fit to run on another machine: its config resolved, its paths checked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath

from lightning_ccf.core.config import RunConfig, ScalingConfig
from lightning_ccf.core.config_loading import parse_overrides, read_yaml, validate, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.section import Section
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.lightning.mlflow_logging import refuse_credentials
from lightning_ccf.tasks import config_from, load_config

_CONFIG_VERBS = ("prepare", "train", "tune", "compare")
_FOLDER_VERBS = (*_CONFIG_VERBS, "demo", "simulate", "export", "update", "repair")
_PATH_VERBS = ("evaluate", "recommend", "forecast", "audit", "export", "inspect", "init", "update", "promote")
_PATH_OPTIONS = (
    "--out",
    "--input",
    "--users",
    "--items",
    "--exclude",
    "--stock",
    "--candidates",
    "--to",
    "--data",
    "--predictions",
    "--forecaster",
)
_SETTING = re.compile(r"[A-Za-z_][\w.]*=")


@dataclass(frozen=True)
class RemoteCommand:
    """`config` stands for CONFIG and the settings after it, and `rest` holds the other words."""

    verb: str
    config: RunConfig | None
    rest: list[str]
    scaling: ScalingConfig
    places: list[str]

    def arguments(self, config_file: str) -> list[str]:
        return [self.verb, *([config_file] if self.config else []), *self.rest]


def remote_command(command: Sequence[str]) -> RemoteCommand:
    if isinstance(command, str) or not command or command[0] == "submit":
        raise InputError("Give the words of one command: lccf submit --address URL -- train CONFIG --out RUN")
    if command[0] == "serve":
        raise InputError("A server is no job, since it never ends. See `lccf serve --emit-rayservice`.")
    # The cluster's paths have forward slashes, whatever this machine's have.
    verb, *words = (word.as_posix() if isinstance(word, PurePath) else str(word) for word in command)
    # `export --index` is a flag, and `recommend --index` names a folder.
    options = dict(_path_options(words, (*_PATH_OPTIONS, *["--index"] * (verb == "recommend"))))
    if verb in _FOLDER_VERBS and "--out" not in options:
        raise InputError(f"A job's own folder is temporary. Give {verb} an --out that the cluster keeps.")
    settings = [word for word in words if _SETTING.match(word) and word not in options.values()]
    config = None
    if verb in _CONFIG_VERBS:
        if words[0].startswith("-"):
            raise InputError(f"Put CONFIG right after the verb: {verb} CONFIG [KEY=VALUE]... --out DIR")
        config = _with_search_space(load_config(words[0], settings))
        refuse_credentials(config.logging)
        words = [word for word in words[1:] if word not in settings]
        scaling, places = config.scaling, options | dict(_config_places(config))
    else:
        scaling = validate(ScalingConfig, with_overrides({}, settings).get("scaling", {}))
        places = options | {k: v for k, v in parse_overrides(settings).items() if k.endswith("path") and v}
        if verb in _PATH_VERBS and words and not words[0].startswith("-") and words[0] not in settings:
            places[f"The path after {verb}"] = words[0]
    for name, place in places.items():
        if Location.of(place).is_local and not PurePosixPath(place).is_absolute():
            raise InputError(
                f"{name} is {place}, but the job runs elsewhere, in a temporary folder. "
                "Give an absolute path that the cluster's nodes share, or an s3:// address."
            )
    return RemoteCommand(verb, config, words, scaling, list(places.values()))


def _with_search_space(config: RunConfig) -> RunConfig:
    """A space in a file on this machine travels inside the config."""
    settings = config.plain()
    arms = settings.get("compare", {}).get("arms")
    for owner in (settings["tune"], *(arms.values() if isinstance(arms, dict) else ())):
        if isinstance(owner["space"], str):
            file = Location.of(owner["space"])
            if file.is_local and file.exists() and not file.is_folder():
                owner["space"] = read_yaml(file.read_bytes(), file)
    return config_from(settings)


def _path_options(words: Sequence[str], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            yield name, value if equals else following


def _config_places(config: RunConfig) -> Iterator[tuple[str, str]]:
    for name, section in config:
        if isinstance(section, Section):
            places = {f"{name}.{key}": getattr(section, key) for key in section.place_keys()}
            yield from ((key, place) for key, place in places.items() if place)
