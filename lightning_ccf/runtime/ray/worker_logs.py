"""Copies the end of each worker's log from its node into the run, where it outlives the cluster."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.relay import Started

_KEPT_BYTES = 2**18
_SHOWN_LINES = 12
_ANSWER_SECONDS = 20


def save_logs(run: Location, workers: Mapping[int, Started], suspects: Sequence[int]) -> str:
    """Returns the last lines of the first suspect that left any. A node that is gone has taken its logs."""

    def tail(file: str) -> bytes:
        with open(file, "rb") as log:
            log.seek(max(0, os.path.getsize(file) - _KEPT_BYTES))
            return log.read()

    task = ray.remote(num_cpus=0, max_retries=0)(tail)
    asked = {
        rank: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(w.node, soft=False)).remote(
            w.log
        )
        for rank, w in workers.items()
        if w.log and w.log.startswith("/")
    }
    if asked:
        ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    logs: dict[int, bytes] = {}
    for rank, answer in asked.items():
        with suppress(RayError, LccfError):
            logs[rank] = ray.get(answer, timeout=1)
            (run / "logs" / "workers" / f"rank{rank}.log").write_bytes(logs[rank])
    for rank in suspects:
        # Ray's own marks start with a colon.
        lines = [
            line for line in logs.get(rank, b"").decode(errors="replace").splitlines() if line[:1] != ":"
        ]
        if lines:
            return "\n".join([f"The log of rank {rank} ends:", *(f"  {x}" for x in lines[-_SHOWN_LINES:])])
    return ""
