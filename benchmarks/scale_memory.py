"""What a sharded item table saves each rank, over training, validating, saving and resuming. Linux only."""

import re
from dataclasses import replace
from pathlib import Path

import torch.distributed as dist

from benchmarks.markdown import row
from benchmarks.scale_logs import Logs, emptied, prepared
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT, FitJob
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks

_ITEMS, _RANKS = 8 * 10**6, 4
# A wider table would favour sharding, since every rank holds all items' ids and counts.
_SETTINGS = {
    "backbone.dim": 16,
    "train.batch_size": 256,
    "constraint.name": "none",
    "evaluation.sample_users": 64,
}


def memory(logs: Logs) -> None:
    data = prepared(logs.wide(_ITEMS, 160_000), "data.split=leave_one_out")
    peaks = {}
    for ranks in (1, _RANKS):
        peaks[ranks] = max(
            on_ranks(ranks, _peak_gib, str(data), emptied(data.with_name("run")), timeout=None)
        )
    emptied(data.with_name("run"))
    row(
        f"Peak memory of the fullest of {_RANKS} sharded ranks, against one rank's; {_ITEMS:,} items",
        f"{peaks[_RANKS]:.2f} GiB",
        f"{peaks[1]:.2f} GiB",
        f"{peaks[_RANKS] / peaks[1]:.2f}",
        "at most 0.4",
    )


def _peak_gib(data: str, out: Path) -> float:
    """Beyond the process as it was after its imports. Mapped files count while they are resident."""
    empty = _status("VmRSS")
    config = load_config(
        "recommender", _SETTINGS | {"data.path": data, "scaling.workers": dist.get_world_size()}
    )
    stage = task_for(config).stages(Location.of(data))[0]
    # Epochs of one shard of users will do: resuming writes to every row, touched or not.
    stage = replace(stage, data=replace(stage.data, groups=stage.data.groups[:1]))
    for epochs in (2, 3):
        train = config.train.model_copy(update={"max_epochs": epochs})
        job = FitJob(config.model_copy(update={"train": train}), [stage], Location.of(out))
        fit_on_these_ranks(job)
        resumed_from = job.results()[stage.name]["resumed_from_step"]
        dist.barrier()
        for name in (BEST_WEIGHTS, STAGE_RESULT) if dist.get_rank() == 0 else ():
            (job.folder(stage) / name).delete()
        dist.barrier()
    assert resumed_from > 0
    return _status("VmHWM") - empty


def _status(name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 2**20
