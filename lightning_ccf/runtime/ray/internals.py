"""Every use of a private part of Ray, each with the reason that no public one will do.

When a release of Ray drops a part, its function here falls back to what its docstring says.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import ray

_GONE = (ImportError, AttributeError)
_TRAIN = "ray.train.v2._internal"


def _part(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


@contextmanager
def switched_off(constant: str) -> Iterator[None]:
    """Ray reads some variables once, on import. Without this, they count only if set before that."""
    try:
        constants = import_module("ray._private.ray_constants")
        before = getattr(constants, constant)
    except _GONE:
        constants = None
    if constants is not None:
        setattr(constants, constant, False)
    try:
        yield
    finally:
        if constants is not None:
            setattr(constants, constant, before)


def forget_token() -> None:
    """Ray keeps the first token that it reads. Without this, a process can use one cluster's token only."""
    with suppress(*_GONE):
        _part("ray._raylet", "AuthenticationTokenLoader").instance().reset_cache()


def has_fixed_size() -> bool:
    """Whether no autoscaler is at work. Without this, a job that cannot fit waits, and is not refused."""
    with suppress(*_GONE, KeyError, TypeError):
        status = json.loads(_part("ray.experimental.internal_kv", "_internal_kv_get")("__autoscaling_status"))
        # Where it has nothing to scale, Ray's monitor calls each node a type of its own.
        types = status["autoscaler_report"]["active_nodes"]
        return bool(types) and set(types) <= {f"node_{node['NodeID']}" for node in ray.nodes()}
    return False


def pace_scheduler(context: Any, seconds: float) -> None:
    """With its buffer full, Ray Data's scheduler spins and holds the GIL. Without this, steps are slower."""
    with suppress(*_GONE):

        class Paced(_part("ray.data._internal.execution.execution_callback", "ExecutionCallback")):  # type: ignore[misc]
            woke_at = 0.0

            def on_execution_step(self, executor: Any) -> None:
                time.sleep(max(0.0, self.woke_at + seconds - time.monotonic()))
                self.woke_at = time.monotonic()

        context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Paced]


def drop_idle_helpers(trainer: Any) -> None:
    """Train starts two processes that would have nothing to do here. Without this, a launch takes longer."""
    with suppress(*_GONE):
        # Workers build their own data sets, and the cleaner works only through the dashboard.
        idle = [_part(f"{_TRAIN}.callbacks.datasets", "DatasetsCallback")]
        if not ray.get_runtime_context().worker.node.webui_url:
            idle.append(
                _part(f"{_TRAIN}.callbacks.placement_group_callback", "PlacementGroupCleanerCallback")
            )
        every = trainer._create_default_callbacks
        trainer._create_default_callbacks = lambda: [c for c in every() if not isinstance(c, tuple(idle))]


def controller_finders(tell: Callable[[Any], Any]) -> list[Any]:
    """Callbacks that pass on the handle of Train's controller, which can `abort` a run that is starting.

    Without it, Ctrl-C has to wait until the workers have started and can be told to leave.
    """
    with suppress(*_GONE):

        class Finder(_part(f"{_TRAIN}.execution.callback", "ControllerCallback")):  # type: ignore[misc]
            def after_controller_start(self, train_run_context: Any) -> None:
                tell(ray.get_runtime_context().current_actor)

        return [Finder()]
    return []


def quieten_jobs_client() -> None:
    """These modules set their own log level. Without this, a submission prints a few lines more."""
    for module in (
        "dashboard.modules.job.sdk",
        "dashboard.modules.dashboard_sdk",
        "_private.runtime_env.packaging",
    ):
        with suppress(*_GONE):
            logging.getLogger(import_module(f"ray.{module}").__name__).setLevel(logging.ERROR)


def limit_requests(client: Any, timeout: tuple[float, float]) -> None:
    """The Jobs client has no time limit. Without this, a head that stops answering is waited for."""
    with suppress(*_GONE):
        request = client._do_request
        client._do_request = lambda *arguments, **options: request(*arguments, timeout=timeout, **options)


def release_on_server(client: Any) -> str:
    """The Jobs client asks for it and keeps it to itself. Without this, a mismatch shows in the job."""
    return str(getattr(client, "_server_ray_version", None) or ray.__version__)
