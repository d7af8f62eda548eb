"""The FastAPI application.

The event loop asks the model itself. A request's size is limited, and handing it to a thread would add a
third to its time.
"""

import hmac
import ipaddress
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import prometheus_client as prometheus
import pydantic_core
import torch
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import ValidationError

from lightning_ccf import __version__
from lightning_ccf.core.errors import InputError, LccfError, UnusableFileError
from lightning_ccf.deploy.server.bodies import MOST_BYTES, ForecastBody, RecommendBody
from lightning_ccf.deploy.server.following import Follower, Served

Body = RecommendBody | ForecastBody
_ROUTES: dict[str, tuple[str, type[Body]]] = {
    "recommender": ("recommend", RecommendBody),
    "forecaster": ("forecast", ForecastBody),
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_STATUSES = {
    401: "The token is missing or wrong.",
    404: "The served model is of the other task.",
    413: f"The body has more than {MOST_BYTES:,} bytes.",
    422: "The request is wrong, and `detail` says why.",
    503: "The server has too many connections, or cannot reach its files. Try again.",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def application(follower: Follower, token: str | None) -> FastAPI:
    """With a `token`, all but /health needs it. Without one, only a loopback name is answered."""
    server = _Server(follower, token)
    # The interactive pages would load their scripts from another site.
    app = FastAPI(title="lightning-ccf", version=__version__, lifespan=server.running, openapi_url=None)
    for task, (verb, body) in _ROUTES.items():
        rows = {"application/json": {"schema": {"type": "array", "items": {"type": "object"}}}}
        answers: dict[int | str, Any] = {status: {"description": text} for status, text in _STATUSES.items()}
        content = {"application/json": {"schema": body.model_json_schema()}}
        app.post(
            f"/{verb}",
            operation_id=verb,
            summary=f"Ask a {task}",
            responses={200: {"description": "The rows. X-Model names the model.", "content": rows}} | answers,
            openapi_extra={
                "requestBody": {"required": True, "content": content},
                "security": [{"token": []}],
            },
        )(server.route(task))
    app.get("/health", operation_id="health")(server.health)
    app.get("/metrics", operation_id="metrics", response_class=Response)(server.metrics)

    @app.get("/openapi.json", include_in_schema=False)
    async def described(request: Request) -> dict[str, Any]:
        server.admit(request)
        return app.openapi() | {
            "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        }

    return app


class _Server:
    def __init__(self, follower: Follower, token: str | None) -> None:
        self._follower, self._token = follower, token
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "lccf_requests", "Answers.", ["route", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "lccf_request_seconds", "The time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._model = prometheus.Info("lccf_model", "The served model.", registry=registry)
        gauges: dict[tuple[str, str], Callable[[], float]] = {
            ("lccf_model_swaps", "Models taken up since the start."): lambda: follower.swaps,
            ("lccf_model_saved_seconds", "When the served model was stored, in Unix time."): lambda: (
                follower.served.stamp[2] / 1e9
            ),
            ("lccf_up_to_date", "0 while the newest model or stock list cannot be loaded."): lambda: (
                follower.problem is None
            ),
        }
        for names, value in gauges.items():
            prometheus.Gauge(*names, registry=registry).set_function(value)

    @asynccontextmanager
    async def running(self, app: FastAPI) -> AsyncIterator[None]:
        # Threads only slow a request this small.
        torch.set_num_threads(1)
        with self._follower.following():
            yield

    def admit(self, request: Request) -> None:
        if self._token is None:
            # A web page can point a name of its own at this machine, and then read the answers.
            if not is_loopback(request.url.hostname):
                raise HTTPException(403, "Without a token, this server answers only to localhost.")
        elif not hmac.compare_digest(
            request.headers.get("authorization", "").encode(), f"Bearer {self._token}".encode()
        ):
            raise HTTPException(
                401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            )

    async def health(self) -> dict[str, str | bool]:
        """The served model, and whether it and the stock list are the newest. It needs no token."""
        served, is_new = self._follower.served, self._follower.problem is None
        return {"status": "ok", "task": served.task, "model": served.name, "up_to_date": is_new}

    async def metrics(self, request: Request) -> Response:
        """Counts and times, for Prometheus."""
        self.admit(request)
        self._model.info({"name": self._follower.served.name, "task": self._follower.served.task})
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    def route(self, task: str) -> Callable[[Request], Any]:
        verb = _ROUTES[task][0]

        async def answer(request: Request) -> Response:
            started, status = time.perf_counter(), 500
            try:
                self.admit(request)
                content = await _content(request)
                response = _answer(self._follower.served, task, content)
                status = response.status_code
                return response
            except HTTPException as refusal:
                status = refusal.status_code
                raise
            finally:
                self._requests.labels(verb, status).inc()
                self._seconds.labels(verb).observe(time.perf_counter() - started)

        return answer


async def _content(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MOST_BYTES:
            raise HTTPException(413, _STATUSES[413])
    return bytes(content)


def _answer(served: Served, task: str, content: bytes) -> Response:
    if task != served.task:
        raise HTTPException(404, f"This server has a {served.task}. Post to /{_ROUTES[served.task][0]}.")
    try:
        table = _ROUTES[task][1].model_validate_json(content).answer(served.model)
    except ValidationError as error:
        raise HTTPException(422, _in_words(error)) from None
    except LccfError as error:
        is_theirs = isinstance(error, InputError) and not isinstance(error, UnusableFileError)
        raise HTTPException(422 if is_theirs else 503, str(error)) from None
    rows = pydantic_core.to_json(table.to_pylist(), inf_nan_mode="null")
    return Response(rows, headers={"X-Model": quote(served.name)}, media_type="application/json")


def _in_words(error: ValidationError) -> str:
    """Of a field that takes several forms, the complaint about the form that the value came nearest to."""
    nearest = max(error.errors(), key=lambda each: (len(each["loc"]), not each["type"].endswith("_type")))
    field = nearest["loc"][0] if nearest["loc"] else "The body"
    return f"{field}: {nearest['msg'].removeprefix('Value error, ')}."
