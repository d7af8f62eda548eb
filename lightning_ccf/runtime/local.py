"""The engine that does everything in this process."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import progress_bar
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Item, Noted, Result, Rows
from lightning_ccf.runtime.job import FitJob, Observer
from lightning_ccf.runtime.local_rows import RowsOnDisk
from lightning_ccf.runtime.memory import tidily


class LocalEngine:
    def __init__(self, scaling: ScalingConfig | None = None) -> None:
        scaling = scaling or ScalingConfig()
        self.device = "cuda" if scaling.use_gpu else "cpu"
        if scaling.use_gpu or scaling.threads:
            import torch

            if scaling.use_gpu and not torch.cuda.is_available():
                raise InputError("scaling.use_gpu is set, but torch sees no GPU. Set scaling.use_gpu=false.")
            if scaling.threads:
                torch.set_num_threads(scaling.threads)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, on_device: bool = False
    ) -> Iterator[Result]:
        return _in_turn(function, items, label)

    @contextmanager
    def read(
        self, reader: Callable[[Item], Iterator[Noted]], items: Sequence[Item], label: str, scratch: Location
    ) -> Iterator[Rows]:
        # The system's own temporary folder is often small, or in memory.
        with scratch.explained("write"):
            if scratch.is_local:
                Path(scratch.path).mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(dir=scratch.path if scratch.is_local else None)
        with folder:
            rows = RowsOnDisk(Location.of(folder.name), self)
            list(_in_turn(lambda item: rows.add(reader(item)), items, label))
            yield rows

    def fit(self, job: FitJob, observer: Observer) -> None:
        from lightning_ccf.runtime.lightning.fit import fit_stages

        fit_stages(job, observer)


def _in_turn(function: Callable[[Item], Result], items: Sequence[Item], label: str) -> Iterator[Result]:
    with progress_bar() as show:
        for done, item in enumerate(items):
            show(label, done, len(items))
            yield tidily(function, item)
