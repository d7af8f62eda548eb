"""`lccf serve`."""

import gc
import os
import socket
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.deploy.rayservice import TOKEN_VARIABLE
from lightning_ccf.running.opening import Place
from lightning_ccf.workflows.load import load

if TYPE_CHECKING:
    from fastapi import FastAPI

_LEAST_TOKEN_LENGTH = 16
_MOST_CONNECTIONS = 1000


def serve(
    run: Place,
    overrides: Overrides = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    stock: Place | None = None,
    trust_code: bool = False,
) -> None:
    """Answer requests over HTTP until interrupted, with the model that is current in `run`.

    `overrides` are as in `load`. `stock` is a file of item ids, which is read again whenever it changes. A
    `host` other than loopback needs a token in the variable LCCF_TOKEN. Port 0 takes any free one.
    """
    import uvicorn

    from lightning_ccf.deploy.server.app import is_loopback

    app = _application(run, overrides, stock, trust_code, needs_token=not is_loopback(host))
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host."
        ) from None
    with listener:
        # Small answers would otherwise wait 40 ms for the client's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        say(f"Serving {run} on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(
            uvicorn.Config(
                app, log_level="warning", access_log=False, ws="none", limit_concurrency=_MOST_CONNECTIONS
            )
        ).run([listener])


def on_ray_serve(arguments: Mapping[str, Any]) -> Any:
    """The same application for Ray Serve, from its `run` and any of `overrides`, `stock` and `trust_code`.

    Ray's proxy may listen anywhere, so each replica needs the token.
    """
    from lightning_ccf.runtime.ray.serving import deployment

    if "run" not in arguments or arguments.keys() - {"run", "overrides", "stock", "trust_code"}:
        raise InputError("The application takes `run`, and any of `overrides`, `stock` and `trust_code`.")
    overrides, stock = arguments.get("overrides", ()), arguments.get("stock")
    return deployment(
        partial(
            _application,
            Location.of(arguments["run"]).address,
            overrides.split() if isinstance(overrides, str) else overrides,
            stock and Location.of(stock).address,
            str(arguments.get("trust_code")).lower() == "true",
            needs_token=True,
        )
    )


def _application(
    run: Place, overrides: Overrides, stock: Place | None, trust_code: bool, needs_token: bool
) -> "FastAPI":
    from lightning_ccf.deploy.server.app import application
    from lightning_ccf.deploy.server.following import Follower

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if (needs_token or token) and not (token and token.isascii() and len(token) >= _LEAST_TOKEN_LENGTH):
        raise InputError(
            f"A server that others can reach needs a token of at least {_LEAST_TOKEN_LENGTH} ASCII "
            f"characters in the variable {TOKEN_VARIABLE}. `openssl rand -hex 16` makes one."
        )
    # Each full collection would hold all requests up while it passes over the libraries' many objects.
    for library in (
        "pandas",
        "lightning_ccf.recommender.serving.predictor",
        "lightning_ccf.forecaster.serving.predictor",
    ):
        import_module(library)
    gc.freeze()
    loaded = partial(load, overrides=overrides, trust_code=trust_code)
    return application(Follower(Location.of(run), loaded, Location.of(stock) if stock else None), token)
