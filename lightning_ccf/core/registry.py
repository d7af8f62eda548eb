"""Names for classes that are imported only when they are used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from lightning_ccf.core.errors import InputError


class Registry:
    def __init__(self, key: str, import_paths: Mapping[str, str]) -> None:
        self._key = key
        self._import_paths = dict(import_paths)

    @property
    def names(self) -> list[str]:
        return list(self._import_paths)

    def load(self, name: str) -> Any:
        if name not in self.names:
            raise InputError(f"{self._key} is {name!r}. Use one of: {', '.join(self.names)}.")
        return import_object(self._import_paths[name])


def import_object(import_path: str) -> Any:
    """The object that `package.module:Name` stands for."""
    module, _, name = import_path.partition(":")
    return getattr(import_module(module), name)
