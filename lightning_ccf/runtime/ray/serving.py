"""An ASGI application as a Ray Serve deployment."""

from collections.abc import Callable
from typing import Any

from lightning_ccf.core.errors import InputError


def deployment(build: Callable[[], Any]) -> Any:
    """Each replica builds the application for itself, on one CPU."""
    try:
        from ray import serve
    except ImportError as error:
        raise InputError("Ray Serve needs the extra: pip install 'lightning-ccf[ray-serve]'.") from error

    # Ray Serve takes a plain function for a builder, and anything else for the application itself.
    @serve.deployment(name="lccf", ray_actor_options={"num_cpus": 1}, max_ongoing_requests=16)
    @serve.ingress(lambda: build())
    class Replica:
        pass

    return Replica.bind()  # type: ignore[attr-defined]
