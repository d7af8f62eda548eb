"""The engine that does everything in this process."""

from collections.abc import Callable, Iterator, Sequence

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import progress_bar
from lightning_ccf.core.task import Item, Result
from lightning_ccf.runtime.job import FitJob, Observer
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
        with progress_bar() as show:
            for done, item in enumerate(items):
                show(label, done, len(items))
                yield tidily(function, item)

    def fit(self, job: FitJob, observer: Observer) -> None:
        from lightning_ccf.runtime.lightning.fit import fit_stages

        fit_stages(job, observer)
