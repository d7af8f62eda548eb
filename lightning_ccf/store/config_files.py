"""The config files that a run stores. They name every key, and end with their version."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_ccf.core.config_loading import read_yaml, to_yaml
from lightning_ccf.core.errors import InputError, UnusableFileError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.migrations.configs import is_whole, migrated, stamped, version_of

MAKE_AGAIN = (
    "Repeat the command that began the run, with its preset or config and its keys, and it is made again."
)


def config_yaml(settings: Mapping[str, Any]) -> bytes:
    return to_yaml(stamped(settings))


def read_stored(file: Location) -> dict[str, Any]:
    """As it was written. YAML that is cut short often still parses, with fewer keys."""
    content = file.read_bytes()
    with suppress(InputError):
        if is_whole(settings := read_yaml(content, file)):
            return settings
    raise UnusableFileError(f"{file} is damaged: it does not hold a whole config. {MAKE_AGAIN}")


def read_config(file: Location) -> dict[str, Any]:
    """In today's keys."""
    settings = read_stored(file)
    return migrated(settings, version_of(settings))


def is_whole_config(file: Location) -> bool:
    with suppress(UnusableFileError):
        return bool(read_stored(file))
    return False
