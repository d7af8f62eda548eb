"""Every use of a private part of Ray, each with the reason that no public one will do.

When a release of Ray drops a part, its function here falls back to what its docstring says.
"""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

import ray

_GONE = (ImportError, AttributeError)


@contextmanager
def settings_read_anew(switched_off: list[str]) -> Iterator[None]:
    """Ray reads its token and these constants once a process. Without this, the first values stay."""
    with ExitStack() as stack:
        with suppress(*_GONE):
            constants = import_module("ray._private.ray_constants")
            for name in switched_off:
                stack.callback(setattr, constants, name, getattr(constants, name))
                setattr(constants, name, False)
        with suppress(*_GONE):
            token = import_module("ray._raylet").AuthenticationTokenLoader.instance()
            token.reset_cache()
            stack.callback(token.reset_cache)
        yield


def has_fixed_size() -> bool:
    """Whether no autoscaler is at work. Without this, a job that cannot fit waits, and is not refused."""
    with suppress(*_GONE, KeyError, TypeError):
        status = json.loads(
            import_module("ray.experimental.internal_kv")._internal_kv_get("__autoscaling_status")
        )
        # Where it has nothing to scale, Ray's monitor calls each node a type of its own.
        types = status["autoscaler_report"]["active_nodes"]
        return bool(types) and set(types) <= {f"node_{node['NodeID']}" for node in ray.nodes()}
    return False


def pace_scheduler(context: Any, seconds: float) -> None:
    """With its buffer full, Ray Data's scheduler spins and holds the GIL. Without this, steps are slower."""
    with suppress(*_GONE):
        base: Any = import_module("ray.data._internal.execution.execution_callback").ExecutionCallback

        class Paced(base):
            woke_at = 0.0

            def on_execution_step(self, executor: Any) -> None:
                time.sleep(max(0.0, self.woke_at + seconds - time.monotonic()))
                self.woke_at = time.monotonic()

        context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Paced]
