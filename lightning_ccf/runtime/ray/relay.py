"""Carries events from training workers to the driver, and the driver's answers and orders back."""

import asyncio
import pickle
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import ray


@dataclass(frozen=True)
class Started:
    """`log` is the file on that node to which Ray sends the worker's standard error."""

    rank: int
    node: str
    log: str | None


@dataclass(frozen=True)
class Failed:
    """`passing` marks an error of the network or the cluster, which another launch may not meet."""

    rank: int
    # Pickled, or the relay would import torch, or the user's code, to open it.
    pickled: bytes
    passing: bool

    @cached_property
    def error(self) -> Exception:
        error: Exception = pickle.loads(self.pickled)
        return error


@dataclass(frozen=True)
class Present:
    rank: int


@dataclass(frozen=True)
class Controller:
    """The handle goes by reference, or the relay would import Ray Train to open it."""

    reference: Any


class Order(Enum):
    ROLL_CALL = auto()
    RAISE = auto()
    LEAVE = auto()


class _Relay:
    def __init__(self) -> None:
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._answers: asyncio.Queue[bool] = asyncio.Queue()
        self._orders: dict[Order, asyncio.Event] = defaultdict(asyncio.Event)

    async def tell(self, event: Any) -> None:
        self._events.put_nowait(event)

    async def ask(self, event: Any) -> bool:
        self._events.put_nowait(event)
        return await self._answers.get()

    async def answer(self, stop: bool) -> None:
        self._answers.put_nowait(stop)

    async def order(self, order: Order) -> None:
        self._orders[order].set()

    async def wait_for(self, order: Order) -> None:
        await self._orders[order].wait()

    async def events(self, wait_seconds: float) -> list[Any]:
        events = []
        with suppress(TimeoutError):
            events.append(await asyncio.wait_for(self._events.get(), wait_seconds))
        while not self._events.empty():
            events.append(self._events.get_nowait())
        return events


# Each worker keeps up to three calls waiting.
Relay = ray.remote(num_cpus=0, max_concurrency=100_000)(_Relay)
