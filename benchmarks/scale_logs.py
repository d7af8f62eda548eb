"""The logs of the scale benchmark, each made once, in a folder of its own."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.scale_meter import measured

HUGE_USER = 0
_EVENTS_PER_USER = 20
_START = 1_700_000_000


@dataclass(frozen=True)
class Logs:
    work: Path

    def simulated(self, rows: int, items: int, kind: str = "parquet") -> Path:
        folder = self.work / f"simulated-{rows}-{items}-{kind}"
        if not (folder / "truth").exists():
            sizes = ("--rows", rows, "--users", rows // _EVENTS_PER_USER, "--items", items)
            usage = measured("-m", "lightning_ccf", "simulate", *sizes, "--format", kind, "--out", folder)
            print(
                f"Simulating took {usage.cpu_seconds:.0f} CPU s and {usage.peak_gib:.2f} GiB.",
                file=sys.stderr,
            )
        return folder / "log"

    def wide(self) -> Path:
        """A million items, each met about once, by 2,000 users: the whole catalogue for little training."""
        items, users = 10**6, 2000
        each = items // users
        held_out = np.random.default_rng(0).integers(items, size=(users, 2))
        met = np.column_stack([np.arange(users * each).reshape(users, each), held_out])
        return self._saved("wide", np.repeat(np.arange(users), each + 2), met.ravel(), np.arange(met.size))

    def skewed(self, one_owner: bool) -> Path:
        """A million users with two events, and a million more events: one user's, or 50 each of many."""
        count, random = 10**6, np.random.default_rng(0)
        owners = np.full(count, HUGE_USER) if one_owner else HUGE_USER + np.arange(count) // 50
        users = np.concatenate([owners, count + np.arange(2 * count) // 2])
        # The long histories keep to half of the items, so that some are left to recommend.
        items = np.concatenate([random.integers(100, size=count), random.integers(200, size=2 * count)])
        return self._saved("skewed" if one_owner else "even", users, items, random.permutation(len(users)))

    def _saved(self, name: str, users: np.ndarray, items: np.ndarray, seconds: np.ndarray) -> Path:
        file = self.work / f"{name}-{len(users)}" / "log.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"user": users, "item": items, "timestamp": _START + seconds}), file)
        return file
