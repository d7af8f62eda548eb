"""Plain processes as ranks over gloo. They are forked from one process that has done the imports."""

import multiprocessing
import os
import tempfile

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS, fit_stages
from tests import pretend_gpu


def on_ranks(ranks, function, *arguments, timeout=180, on_gpus=False):
    """Each rank's result of `function(*arguments)`. `on_gpus` gives each a GPU, and joins them by NCCL."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "lightning_ccf.recommender.network.module", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=_run, args=(folder, rank, ranks, function, arguments, on_gpus))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join(timeout)
            process.kill()
        assert [process.exitcode for process in processes] == [0] * ranks
        return [torch.load(f"{folder}/rank-{rank}.pt") for rank in range(ranks)]


def _run(folder, rank, ranks, function, arguments, on_gpus):
    # LOCAL_RANK tells Lightning that the ranks exist already.
    os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if on_gpus:
        if pretend_gpu.IN_USE in os.environ:
            pretend_gpu.install()
        torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl" if on_gpus else "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks
    )
    torch.save(function(*arguments), f"{folder}/rank-{rank}.pt")
    dist.destroy_process_group()


def fit_on_these_ranks(job, observer=lambda at: None):
    def cluster():
        strategy = DDPStrategy(**DDP_OPTIONS)
        return {"devices": dist.get_world_size(), "strategy": strategy, "plugins": [LightningEnvironment()]}

    fit_stages(job, observer, **({"cluster": cluster} if dist.get_world_size() > 1 else {}))
