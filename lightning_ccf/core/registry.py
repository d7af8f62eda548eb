"""Names for classes that are imported only when they are used."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from lightning_ccf.core.errors import InputError

TRUST_VARIABLE = "LCCF_TRUST_CODE"


class Registry:
    """The values of the config key `key`. With a `base` class, users may name a subclass by import path."""

    def __init__(self, key: str, import_paths: Mapping[str, str], base: str | None = None) -> None:
        self._key = key
        self._import_paths = dict(import_paths)
        self._base = base

    @property
    def names(self) -> list[str]:
        return list(self._import_paths)

    @property
    def choices(self) -> str:
        """The allowed values, for the config reference."""
        return (
            f"One of {', '.join(f'`{name}`' for name in self.names)}; or your own, as `package.module:Class`."
        )

    def checked(self, name: str, *also: str) -> str:
        """For a config's validator. Nothing is imported."""
        known = [*also, *self.names]
        if name not in known and not is_custom(name):
            raise ValueError(
                f"{name!r} is unknown; use {', '.join(map(repr, known))} or package.module:Class"
            )
        return name

    def load(self, name: str) -> Any:
        if self._base is not None and is_custom(name):
            return self._custom(name, import_object(self._base))
        if name not in self.names:
            raise InputError(f"{self._key} is {name!r}. Use one of: {', '.join(self.names)}.")
        return import_object(self._import_paths[name])

    def _custom(self, name: str, base: type) -> Any:
        kind = base.__name__.lower()
        try:
            found = import_object(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import the {kind} {name!r}: {error}. Install its package, or add its folder to "
                "PYTHONPATH, on every node."
            ) from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{name} is not a {kind}. Derive it from {base.__module__}.{base.__name__}.")
        return found


def is_custom(name: str) -> bool:
    return ":" in name


def require_consent(name: str, trust_code: bool) -> None:
    """For a name that came from a stored file: importing it would run code that the file chose."""
    if is_custom(name) and not trust_code and os.environ.get(TRUST_VARIABLE) != "1":
        raise InputError(
            f"This model uses the custom class {name!r}, and importing it runs that code. If you trust "
            f"it, pass --trust-code (trust_code=True in Python) or set {TRUST_VARIABLE}=1."
        )


def import_object(import_path: str) -> Any:
    """The object that `package.module:Name` stands for."""
    module, _, name = import_path.partition(":")
    return getattr(import_module(module), name)
