"""What runs inside a Ray Data task: one call of a function, and how its outcome travels back."""

import io
import pickle
import threading
import traceback
import uuid
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ray
from ray import cloudpickle

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import say_relayed
from lightning_ccf.runtime.memory import tidily

# Tasks share a process, and its imports, only if their settings agree. So all have those of Ray Data's
# shuffle and of Train. Torch, Arrow and BLAS take their threads from OMP_NUM_THREADS.
TASK_ENVIRONMENT = {
    "env_vars": {
        "OMP_NUM_THREADS": "1",
        "POLARS_MAX_THREADS": "1",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
        "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",
    }
}
_WARM_SECONDS = 60
_warm: list[threading.Timer] = []


@dataclass(frozen=True)
class Outcome:
    """Errors travel as values: Ray Data would wrap them, log them, and raise them out of order."""

    result: Any
    error: Exception | None
    messages: str

    @classmethod
    def of(cls, call: Callable[[Any], Any], item: Any) -> "Outcome":
        with redirect_stderr(io.StringIO()) as messages:
            try:
                return cls(tidily(call, item), None, messages.getvalue())
            except Exception as error:
                return cls(None, portable(error), messages.getvalue())
            finally:
                stay_warm()

    def unwrap(self) -> Any:
        say_relayed(self.messages)
        if self.error is not None:
            raise self.error
        return self.result


def portable(error: Exception) -> Exception:
    """The error with its frames as a note, or a stand-in if it would not survive pickling."""
    told = traceback.format_exception(error)
    frames = "".join(told[: -len(traceback.format_exception_only(error))])
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, LccfError):
        error.add_note(f"\nIn a Ray worker:\n{frames}")
    return error


@dataclass(frozen=True)
class Shipped:
    """An object that each process unpickles once, so that what it has loaded stays loaded."""

    pickled: bytes
    key: str

    @classmethod
    def of(cls, content: Any) -> "Shipped":
        return cls(cloudpickle.dumps(content), uuid.uuid4().hex)

    @property
    def content(self) -> Any:
        return _unpickled(self)


# It may hold a whole model, so only the latest is kept.
@lru_cache(maxsize=1)
def _unpickled(shipped: Shipped) -> Any:
    return pickle.loads(shipped.pickled)


def stay_warm() -> None:
    """When all CPUs are held, Ray ends a worker after one idle second unless it owns an object.

    The next block would then pay for importing torch again.
    """
    timer = threading.Timer(_WARM_SECONDS, list.clear, [[ray.put(None)]])
    timer.daemon = True
    timer.start()
    for earlier in _warm:
        earlier.cancel()
    _warm[:] = [timer]
