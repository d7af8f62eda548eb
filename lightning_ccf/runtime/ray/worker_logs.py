"""Copies the end of each worker's log from its node into the run, where it outlives the cluster."""

import os
from collections.abc import Mapping
from contextlib import suppress

import ray
from ray.exceptions import RayError

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.nodes import on_node
from lightning_ccf.runtime.ray.worker import Started

_KEPT_BYTES = 2**18
_SHOWN_LINES = 12
_ANSWER_SECONDS = 20


def save_logs(run: Location, workers: Mapping[int, Started], suspect: int) -> str:
    """Returns the suspect's last lines. A node that is gone has taken its logs."""

    def tail(file: str) -> bytes:
        with open(file, "rb") as log:
            log.seek(max(0, os.path.getsize(file) - _KEPT_BYTES))
            return log.read()

    task, logs = ray.remote(num_cpus=0, max_retries=0)(tail), dict[int, bytes]()
    asked = {rank: task.options(**on_node(w.node)).remote(w.log) for rank, w in workers.items() if w.log}
    ray.wait(list(asked.values()), num_returns=len(asked) or 1, timeout=_ANSWER_SECONDS)
    for rank, answer in asked.items():
        with suppress(RayError, LccfError):
            logs[rank] = ray.get(answer, timeout=1)
            (run / "logs" / "workers" / f"rank{rank}.log").write_bytes(logs[rank])
    # Ray's own marks start with a colon.
    lines = [f"  {x}\n" for x in logs.get(suspect, b"").decode(errors="replace").splitlines() if x[:1] != ":"]
    return "".join([f"The log of rank {suspect} ends:\n", *lines[-_SHOWN_LINES:]]) if lines else ""
