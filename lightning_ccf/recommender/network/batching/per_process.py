"""Lets a picklable job load what it needs once in each process, however many copies of it arrive."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

Loaded = TypeVar("Loaded")

_LOADING = threading.RLock()
# In a worker, copies of a job come and go with each task, so the latest job's load is kept here.
_LATEST_COPY: dict[str, dict[Any, Any]] = {}


class PerProcess:
    """A picklable cache of what a job loads.

    The job's own process frees the cache with the job. A worker frees it when another job arrives.
    """

    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid4().hex
        self._is_copy = token is not None
        self._loaded: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._token,)

    def get(self, load: Callable[[Any], Loaded], job: Any) -> Loaded:
        with _LOADING:
            if self._is_copy and self._token not in _LATEST_COPY:
                _LATEST_COPY.clear()
                _LATEST_COPY[self._token] = self._loaded
            elif self._is_copy:
                self._loaded = _LATEST_COPY[self._token]
            if load not in self._loaded:
                self._loaded[load] = load(job)
            return self._loaded[load]
