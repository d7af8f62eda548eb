"""Ray and DDP against one process. These are wall times, so the machine must be otherwise idle."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from statistics import median

import torch
import torch.distributed as dist

from benchmarks.markdown import row
from benchmarks.speed_clock import BareLoop, ratio_row, spread, steady, timed_epochs
from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS

_BATCH_PER_WORKER = 32
_OUR_LAUNCH = """
import json, sys
from benchmarks.speed_clock import timed_epochs
print(timed_epochs(sys.argv[1], {"scaling.workers": 2, "train.max_epochs": 1})["base"][0]["first_step"])
"""


def one_ray_worker(prepared):
    settings = {"constraint.name": "discrete", "constraint.start": "base", "train.max_epochs": 9}
    local, on_ray = (
        timed_epochs(prepared, settings | {"scaling.engine": engine}) for engine in ("local", "ray")
    )
    for stage in local:
        ours, other = steady(on_ray[stage], "wall"), steady(local[stage], "wall")
        share = f"{sum(other) / sum(ours):.0%}"
        row(
            f"An epoch of stage `{stage}` on one Ray worker, against in-process",
            spread(ours),
            spread(other),
            share,
            "85% or more",
        )


def _rank(prepared, store, rank, ranks, results):
    torch.set_num_threads(1)
    loop = BareLoop(prepared, {"train.batch_size": _BATCH_PER_WORKER * ranks}, rank, ranks)
    wrapped = None
    if ranks > 1:
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
        wrapped = torch.nn.parallel.DistributedDataParallel(loop, **DDP_OPTIONS)
    times = []
    for _ in range(6):
        started = time.monotonic()
        loop.epoch(wrapped)
        times.append(time.monotonic() - started)
    results.put(times[1:])


def _epochs(prepared, places):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    results = context.Queue()
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            context.Process(target=_rank, args=(prepared, f"{folder}/store", *place, results))
            for place in places
        ]
        for worker in workers:
            worker.start()
        times = [seconds for _ in workers for seconds in results.get(timeout=600)]
        for worker in workers:
            worker.join()
    return times


def two_workers(prepared):
    alone, together, apart = (
        _epochs(prepared, places) for places in ([(0, 1)], [(0, 2), (1, 2)], [(0, 1), (0, 1)])
    )
    ratio_row("An epoch on two DDP workers, against one", together, alone, "1.6 times faster", faster=True)
    ceiling = f"{2 * median(alone) / median(apart):.3g} times the throughput"
    row(
        "Two unconnected processes, against one: this machine's ceiling",
        spread(apart),
        spread(alone),
        ceiling,
        "",
    )


def launch(prepared):
    def seconds(*arguments):
        started = time.time()
        return float(subprocess.check_output([sys.executable, *arguments], text=True).split()[-1]) - started

    ours, bare = [seconds("-c", _OUR_LAUNCH, prepared)], [seconds("-m", "benchmarks.bare_ray_train")]
    ratio_row("Launch to the first DDP step, against bare Ray Train and Lightning", ours, bare, "at most 1")
