"""Asks the cluster for room. A pending placement group is also what makes an autoscaler add a node."""

import time
from contextlib import closing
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
_GRANT_SECONDS = 5


class Wait:
    """A wait for resources that says what it is waiting for, and ends after `scaling.wait_minutes`."""

    def __init__(self, scaling: ScalingConfig, what: str, starts_in: float = 0) -> None:
        self._minutes, self._what = scaling.wait_minutes, what
        self._started = time.monotonic() + starts_in
        self._remind_at = self._started + _FIRST_REMINDER_SECONDS

    @classmethod
    def for_workers(cls, scaling: ScalingConfig, starts_in: float = 0) -> "Wait":
        return cls(scaling, f"{counted(scaling.min_workers, 'worker')} of {worker_needs(scaling)}", starts_in)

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
    """Requests for room, each granted whole or not at all."""

    def __init__(self, needs: Needs) -> None:
        self._needs, self._groups = needs, dict[Any, Any]()

    def ask(self, requests: int, processes: int = 1) -> None:
        labels = [self._needs.labels] * processes if self._needs.labels else None
        for _ in range(requests):
            group = placement_group([self._needs.resources] * processes, bundle_label_selector=labels)
            self._groups[group.ready()] = group

    def granted(self, seconds: float = 0) -> int:
        return len(ray.wait(list(self._groups), num_returns=len(self._groups) or 1, timeout=seconds)[0])

    def close(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.popitem()[1])


def most_workers(scaling: ScalingConfig) -> int:
    """Wait until the fewest workers fit, and return the most that Train is to ask for.

    Train sizes a range by all the resources of all nodes, and would wait for ever for those that other
    jobs hold or that lack the labels. Where it would, the range ends at the room that there is.
    """
    needs, fewest, wait = worker_needs(scaling), scaling.min_workers, Wait.for_workers(scaling)
    with closing(Reservations(needs)) as reservations:
        reservations.ask(1, fewest)
        while not reservations.granted(1):
            wait.go_on()
        reservations.ask(scaling.max_workers - fewest)
        room = fewest - 1 + reservations.granted(_GRANT_SECONDS)
    return scaling.max_workers if room >= Needs(needs.resources, {}).room() else room


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
