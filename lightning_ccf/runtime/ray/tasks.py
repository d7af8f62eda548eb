"""What runs inside a Ray Data task: one call of a pickled function, and how its outcome travels back."""

import io
import pickle
import threading
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import say_relayed

_WARM_SECONDS = 60
_warm: list[threading.Timer] = []


@dataclass(frozen=True)
class Outcome:
    """Errors travel as values: Ray Data would wrap them, log them, and raise them out of order."""

    result: Any
    error: Exception | None
    messages: str

    def unwrap(self) -> Any:
        say_relayed(self.messages)
        if self.error is not None:
            raise self.error
        return self.result


def portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    remote = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, LccfError):
        error.add_note(f"\nIn a Ray worker:\n{remote}")
    return error


@dataclass(frozen=True)
class Call:
    """Maps a block of pickled items to a block of pickled outcomes. `key` names this use of `function`."""

    function: bytes
    key: str

    def run(self, block: pa.Table) -> pa.Table:
        outcomes = [cloudpickle.dumps(self._outcome(item)) for item in block["item"].to_pylist()]
        _stay_warm()
        return pa.table({"outcome": pa.array(outcomes, pa.large_binary())})

    def _outcome(self, item: bytes) -> Outcome:
        messages = io.StringIO()
        try:
            with redirect_stderr(messages):
                return Outcome(_function_of(self)(pickle.loads(item)), None, messages.getvalue())
        except Exception as error:
            return Outcome(None, portable(error), messages.getvalue())


class CallingActor:
    """For GPUs, where Ray would start a new process, and with it CUDA, for each task."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __call__(self, block: pa.Table) -> pa.Table:
        return self._call.run(block)


@lru_cache(maxsize=1)
def _function_of(call: Call) -> Callable[[Any], Any]:
    """One object for all items, as in the local engine, so that what it has loaded stays loaded."""
    function: Callable[[Any], Any] = pickle.loads(call.function)
    return function


def _stay_warm() -> None:
    """When all CPUs are held, Ray ends a worker after one idle second unless it owns an object.

    The next fetch would then pay for importing torch again.
    """
    timer = threading.Timer(_WARM_SECONDS, list.clear, [[ray.put(None)]])
    timer.daemon = True
    timer.start()
    for earlier in _warm:
        earlier.cancel()
    _warm[:] = [timer]
