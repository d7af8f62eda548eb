"""Carries progress, messages and errors from training workers to the driver, and its answers back."""

import asyncio
from contextlib import suppress
from typing import Any

import ray


class _Relay:
    def __init__(self) -> None:
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._answers: asyncio.Queue[bool] = asyncio.Queue()

    async def tell(self, event: Any) -> None:
        self._events.put_nowait(event)

    async def ask(self, event: Any) -> bool:
        self._events.put_nowait(event)
        return await self._answers.get()

    async def answer(self, stop: bool) -> None:
        self._answers.put_nowait(stop)

    async def events(self, wait_seconds: float) -> list[Any]:
        events = []
        with suppress(TimeoutError):
            events.append(await asyncio.wait_for(self._events.get(), wait_seconds))
        while not self._events.empty():
            events.append(self._events.get_nowait())
        return events


Relay = ray.remote(num_cpus=0)(_Relay)
