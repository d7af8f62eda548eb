"""The measurements of the scale benchmark that look inside training. Each prints JSON."""

import json
import os
import sys
import time
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.tasks import load_config, task_for


class _EnoughSteps(Exception):
    pass


def _base_stage(data: str, *settings: str):
    config = load_config("recommender", [f"data.path={data}", "constraint.name=none", *settings])
    return config, task_for(config).stages(Location.of(data))[0]


def steps(data: str, ranks: str, out: str, count: str) -> dict:
    """The first steps of a real training, timed on rank 0 after a tenth of them.

    The ranks are plain processes that meet over gloo, so that Ray's daemons stay out of the figures.
    """
    Path(out).mkdir(parents=True)
    arguments = (int(ranks), data, out, int(count))
    others = [get_context("spawn").Process(target=_train, args=(r, *arguments)) for r in range(1, int(ranks))]
    for process in others:
        process.start()
    try:
        return _train(0, *arguments)
    finally:
        for process in others:
            process.kill()


def _train(rank: int, ranks: int, data: str, out: str, count: int) -> dict:
    from lightning_ccf.runtime.lightning.fit import fit_stages

    config, stage = _base_stage(data, "loss.name=sampled_softmax", "train.sparse_items=true")
    marks = []

    def observe(progress: Progress) -> None:
        if progress.step >= (count if marks else count // 10):
            marks.append((progress.step, time.process_time(), time.monotonic()))
        if len(marks) == 2:
            raise _EnoughSteps

    cluster = {"cluster": partial(_ddp, rank, ranks, out)} if ranks > 1 else {}
    with suppress(_EnoughSteps):
        fit_stages(FitJob(config, [stage], Location.of(out)), observe, **cluster)
    done, cpu, wall = np.subtract(marks[1], marks[0])
    # A vector and a bias for each item, their running average, Adam's two moments, and a count of steps.
    state = 4 * stage.log.trained_items * (4 * (config.backbone.dim + 1) + 1)
    sizes = {"events": stage.log.manifest["rows"], "items": stage.log.trained_items}
    return {"cpu_seconds": cpu / done, "wall_seconds": wall / done, "state_gib": state / 2**30, **sizes}


def _ddp(rank: int, ranks: int, out: str) -> dict:
    import torch.distributed as dist
    from pytorch_lightning.plugins.environments import LightningEnvironment
    from pytorch_lightning.strategies import DDPStrategy

    from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS

    # LOCAL_RANK tells Lightning that the ranks exist already.
    os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", init_method=f"file://{out}/ranks", rank=rank, world_size=ranks)
    return {"devices": ranks, "strategy": DDPStrategy(**DDP_OPTIONS), "plugins": [LightningEnvironment()]}


def balance(data: str, batch_size: str) -> dict:
    """Work is the positions in a batch, padding included. Ranks wait for each other at every step."""
    config, stage = _base_stage(data, f"train.batch_size={batch_size}")
    feed, ratios = stage.feed({}), {}
    for ranks in (2, 8):
        sampler = ShardSampler(
            feed.shard_rows, config.train.batch_size, feed.rows_per_fetch, config.seed, ranks
        )
        work = np.array(
            [
                [
                    batch.events.items.size
                    for fetch in sampler.row_ranges(0, rank)
                    for batch in feed.train_batches(fetch)
                ]
                for rank in range(ranks)
            ]
        )
        mean = work.sum() / ranks
        ratios[ranks] = [work.sum(axis=1).max() / mean, work.max(axis=0).sum() / mean]
    return ratios


if __name__ == "__main__":
    print(json.dumps({"steps": steps, "balance": balance}[sys.argv[1]](*sys.argv[2:])))
