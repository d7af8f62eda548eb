"""Carries events from Ray's processes to the driver while they work, and the driver's answers back."""

import asyncio
import pickle
from contextlib import suppress
from typing import Any

import ray
from ray import cloudpickle

from lightning_ccf.runtime.ray.nodes import on_this_node


@ray.remote(num_cpus=0)
class _Mailbox:
    """Events stay pickled here, so that this process imports nothing that they refer to."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[bytes] = asyncio.Queue()
        self._answers: asyncio.Queue[bool] = asyncio.Queue()

    async def tell(self, event: bytes, is_question: bool = False) -> bool:
        self._events.put_nowait(event)
        return is_question and await self._answers.get()

    async def answer(self, answer: bool) -> None:
        self._answers.put_nowait(answer)

    async def events(self, seconds: float) -> list[bytes]:
        events = []
        with suppress(TimeoutError):
            events.append(await asyncio.wait_for(self._events.get(), seconds))
        return events + [self._events.get_nowait() for _ in range(self._events.qsize())]


class Relay:
    """It is made and closed by the driver, and can be pickled."""

    def __init__(self) -> None:
        self._mailbox = _Mailbox.options(label_selector=on_this_node()).remote()  # type: ignore[attr-defined]

    def tell(self, event: Any) -> Any:
        """Returns a reference, for a sender that must know that the event has arrived."""
        return self._mailbox.tell.remote(cloudpickle.dumps(event))

    def ask(self, event: Any) -> bool:
        return bool(ray.get(self._mailbox.tell.remote(cloudpickle.dumps(event), True)))

    def answer(self, answer: bool) -> None:
        self._mailbox.answer.remote(answer)

    def events(self, seconds: float) -> list[Any]:
        """All that have arrived, or else the first to arrive within `seconds`."""
        return [pickle.loads(event) for event in ray.get(self._mailbox.events.remote(seconds))]

    def close(self) -> None:
        ray.kill(self._mailbox)
