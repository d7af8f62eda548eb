"""A connection to Ray for the length of a block, checked before any work starts."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import inside_ray_job
from lightning_ccf.runtime.ray.checks import check_cluster, check_resources, check_this_machine
from lightning_ccf.runtime.ray.embedded import embedded_ray, usable_cpus

_CONNECT_SECONDS = 10
TOKEN_ADVICE = (
    "Put the cluster's token in RAY_AUTH_TOKEN, or its file's path in RAY_AUTH_TOKEN_PATH. "
    "Ray 2.60 also needs RAY_AUTH_MODE=token."
)


@contextmanager
def ray_session(
    scaling: ScalingConfig, storage: Sequence[Location] = (), extra_cpus: int = 0
) -> Iterator[None]:
    """Use the Ray that is initialised, `scaling.address`, a job's own cluster, or else an embedded Ray.

    Only what was started here is stopped afterwards. An embedded Ray declares `extra_cpus` more CPUs
    than it has, for actors that hold one and mostly wait.
    """
    with ExitStack() as stack:
        if ray.is_initialized() or scaling.address or inside_ray_job():
            stack.enter_context(connection(scaling.address))
            check_cluster(scaling, storage)
        else:
            check_this_machine(scaling, usable_cpus())
            say("Starting Ray on this machine.")
            stack.enter_context(embedded_ray(extra_cpus))
            check_resources(scaling)
        yield


@contextmanager
def connection(address: str | None) -> Iterator[None]:
    """Join a running cluster from one of its nodes, unless this process already has."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "auto"
    if address != "auto":
        _check_reachable(address)
    try:
        _connect(address)
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would retry for minutes without a word."""
    if "://" in address:
        raise InputError(
            f"scaling.address is {address}, but it takes the HOST:PORT of the cluster's head, or `auto`, "
            "and works on the cluster's own nodes. From elsewhere use `lccf submit`."
        )
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Ray cluster at {address}: {error}. Check the address and that the head is up."
        ) from None


def _connect(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (AuthenticationError, ConnectionError, RuntimeError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        # When it sent no token, Ray passes on only the text of the refusal.
        if isinstance(error, AuthenticationError) or "InvalidAuthToken" in reason:
            raise InputError(
                f"The Ray cluster at {address} refused the token, or got none. {TOKEN_ADVICE}"
            ) from None
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {reason}\n"
            "This machine must be one of its nodes, with the same Ray and Python. Or use `lccf submit`."
        ) from None
