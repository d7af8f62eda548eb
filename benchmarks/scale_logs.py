"""The logs of the scale benchmark, each made once, in a folder of its own."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.scale_meter import lccf

SIMULATED = "data.positive_from=4"
_EVENTS_PER_USER = 20
_START = 1_700_000_000


@dataclass(frozen=True)
class Logs:
    work: Path

    def simulated(self, rows: int, items: int, kind: str = "parquet") -> Path:
        folder = self.work / f"simulated-{rows}-{items}-{kind}"
        if not (folder / "truth").exists():
            sizes = ("--rows", rows, "--users", rows // _EVENTS_PER_USER, "--items", items)
            usage = lccf("simulate", *sizes, "--format", kind, "--out", folder)
            print(
                f"Simulating took {usage.cpu_seconds:.0f} CPU s and {usage.peak_gib:.2f} GiB.",
                file=sys.stderr,
            )
        return folder / "log"

    def repeated(self, log: Path, times: int) -> Path:
        """The same events for `times` as many users, which takes far less time than simulating them."""
        folder = self.work / f"{log.parent.name}-times-{times}" / "log"
        folder.mkdir(parents=True, exist_ok=True)
        for file in log.glob("*.parquet"):
            table = pq.read_table(file)
            for copy in range(times):
                if not (out := folder / f"{copy}-{file.name}").exists():
                    users = pc.binary_join_element_wise(table["user"].cast(pa.string()), str(copy), "-")
                    pq.write_table(table.set_column(table.column_names.index("user"), "user", users), out)
        return folder

    def wide(self, items: int, users: int) -> Path:
        """Each item is met about once: a whole catalogue for little training."""
        each = items // users
        held_out = np.random.default_rng(0).integers(items, size=(users, 2))
        met = np.column_stack([np.arange(users * each).reshape(users, each), held_out])
        return self._saved("wide", np.repeat(np.arange(users), each + 2), met.ravel(), np.arange(met.size))

    def skewed(self, one_owner: bool) -> Path:
        """A million users with two events, and a million more events: one user's, or 50 each of many."""
        count, random = 10**6, np.random.default_rng(0)
        owners = np.zeros(count, np.int64) if one_owner else np.arange(count) // 50
        users = np.concatenate([owners, count + np.arange(2 * count) // 2])
        # The long histories keep to half of the items, so that some are left to recommend.
        items = np.concatenate([random.integers(100, size=count), random.integers(200, size=2 * count)])
        return self._saved("skewed" if one_owner else "even", users, items, random.permutation(len(users)))

    def _saved(self, name: str, users: np.ndarray, items: np.ndarray, seconds: np.ndarray) -> Path:
        file = self.work / f"{name}-{len(users)}" / "log.parquet"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"user": users, "item": items, "timestamp": _START + seconds}), file)
        return file


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def prepared(log: Path, *settings: str) -> Path:
    """Left as it is when an earlier part has made it."""
    out = log.with_name("prepared")
    if not (out / "manifest.json").exists():
        lccf("prepare", "recommender", f"data.path={log}", "scaling.engine=local", *settings, "--out", out)
    return out
