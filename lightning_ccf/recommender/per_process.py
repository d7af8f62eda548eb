"""Lets a picklable job load what it needs once in each process, however many copies of it arrive."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

Loaded = TypeVar("Loaded")

# Only the latest job's is kept for each loader, which bounds the memory of a long-lived worker.
_LATEST: dict[Any, tuple[str, Any]] = {}
_LOADING = threading.RLock()


@dataclass(frozen=True)
class PerProcess:
    token: str = field(default_factory=lambda: uuid4().hex)

    def get(self, load: Callable[[Any], Loaded], job: Any) -> Loaded:
        with _LOADING:
            if load not in _LATEST or _LATEST[load][0] != self.token:
                _LATEST.pop(load, None)
                _LATEST[load] = (self.token, load(job))
            return _LATEST[load][1]
