"""Causal collaborative filtering and individually calibrated forecasts, on Lightning and Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.errors import InputError, LccfError

if TYPE_CHECKING:
    from lightning_ccf.workflows.audit import audit
    from lightning_ccf.workflows.compare import compare
    from lightning_ccf.workflows.demo import demo
    from lightning_ccf.workflows.doctor import doctor
    from lightning_ccf.workflows.evaluate import evaluate
    from lightning_ccf.workflows.export import export
    from lightning_ccf.workflows.forecast import forecast
    from lightning_ccf.workflows.init import init
    from lightning_ccf.workflows.inspect import inspect
    from lightning_ccf.workflows.load import load
    from lightning_ccf.workflows.modules import modules
    from lightning_ccf.workflows.prepare import prepare
    from lightning_ccf.workflows.promote import promote
    from lightning_ccf.workflows.ray_result import ray_result
    from lightning_ccf.workflows.recommend import recommend
    from lightning_ccf.workflows.repair import repair
    from lightning_ccf.workflows.serve import serve
    from lightning_ccf.workflows.simulate import simulate
    from lightning_ccf.workflows.submit import submit
    from lightning_ccf.workflows.train import train
    from lightning_ccf.workflows.tune import tune
    from lightning_ccf.workflows.update import update

# The logger is set up now, so that what an application does to it after this import lasts.
import_module("lightning_ccf.core.progress")

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "LccfError",
    "audit",
    "compare",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "forecast",
    "init",
    "inspect",
    "load",
    "modules",
    "prepare",
    "promote",
    "ray_result",
    "recommend",
    "repair",
    "serve",
    "simulate",
    "submit",
    "train",
    "tune",
    "update",
]


def __getattr__(name: str) -> Any:
    # Verbs load on first use, so that importing the package loads neither torch nor Ray.
    if name in __all__:
        from lightning_ccf.running.overwrite_guard import guarded

        verb = globals()[name] = guarded(getattr(import_module(f"lightning_ccf.workflows.{name}"), name))
        # Pickle finds a function by its module and name.
        verb.__module__ = __name__
        return verb
    raise AttributeError(f"module 'lightning_ccf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
