"""Asks the cluster for room. A pending placement group is also what makes an autoscaler add a node."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import say
from lightning_ccf.runtime.ray.resources import Needs, worker_needs

_FIRST_REMINDER_SECONDS = 20
_REMINDER_SECONDS = 45
# Long enough for the cluster to grant what is free, and far too short to start a node.
_GRANT_SECONDS = 2
_HAND_BACK_SECONDS = 30


class Wait:
    """A wait for resources that says what it is waiting for, and ends after `scaling.wait_minutes`."""

    def __init__(self, scaling: ScalingConfig, what: str) -> None:
        self._minutes, self._what = scaling.wait_minutes, what
        self._started = time.monotonic()
        self._remind_at = self._started + _FIRST_REMINDER_SECONDS

    def go_on(self) -> None:
        now = time.monotonic()
        if now > self._started + 60 * self._minutes:
            raise LccfError(
                f"The cluster had no room for {self._what} in {self._minutes:g} minutes. Free or add nodes, "
                "ask for less, or raise scaling.wait_minutes. The same command again resumes."
            )
        if now > self._remind_at:
            self._remind_at = now + _REMINDER_SECONDS
            free, total = ray.available_resources(), ray.cluster_resources()
            counts = [f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU")]
            say(f"Waiting for room for {self._what}: {' and '.join(counts)} are free.")


class Reservations:
    """Requests for room, `sizes[i]` processes in the i-th, each granted whole or not at all."""

    def __init__(self, needs: Needs, sizes: list[int]) -> None:
        self._groups = [_group(needs, size) for size in sizes]
        self._ready = [group.ready() for group in self._groups]

    def granted(self, seconds: float = 0) -> int:
        return len(self._ready) and len(
            ray.wait(self._ready, num_returns=len(self._ready), timeout=seconds)[0]
        )

    def release(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.pop())
        self._ready = []


def _group(needs: Needs, size: int) -> Any:
    labels = [needs.labels] * size if needs.labels else None
    return placement_group([needs.resources] * size, bundle_label_selector=labels)


@contextmanager
def _reserving(needs: Needs, sizes: list[int]) -> Iterator[Reservations]:
    reservations = Reservations(needs, sizes)
    try:
        yield reservations
    finally:
        reservations.release()


def wait_for_workers(scaling: ScalingConfig, expected: int = 0) -> int:
    """Wait until the fewest workers fit, and return how many do.

    Room for `expected` workers was there a moment ago, and may only need time to be handed back.
    """
    needs, fewest = worker_needs(scaling), scaling.min_workers
    wait = Wait(scaling, f"{counted(fewest, 'worker')} of {needs}")
    with _reserving(needs, [fewest]) as needed:
        while not needed.granted(1):
            wait.go_on()
        with _reserving(needs, [1] * (scaling.max_workers - fewest)) as further:
            deadline = time.monotonic() + _HAND_BACK_SECONDS
            while (
                room := fewest + further.granted(_GRANT_SECONDS)
            ) < expected and time.monotonic() < deadline:
                pass
            return room


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
