"""The measurements of the scale benchmark that look inside training. Each prints JSON."""

import json
import os
import sys
import time

import numpy as np
from scale_meter import family_cpu_seconds

from lightning_ccf.core.dealing import Dealer
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.tasks import load_config, task_for


class _EnoughSteps(Exception):
    pass


def _base_stage(data: str, *settings: str):
    config = load_config("recommender", [f"data.path={data}", "constraint.name=none", *settings])
    return config, task_for(config).stages(Location.of(data))[0]


def steps(data: str, ranks: str, out: str, count: str) -> dict:
    """The first steps of a real training, timed after a tenth of them. One rank trains in this process."""
    engine = "local" if ranks == "1" else "ray"
    sampled = ("loss.name=sampled_softmax", "train.sparse_items=true", "train.max_epochs=1000")
    config, stage = _base_stage(data, f"scaling.workers={ranks}", f"scaling.engine={engine}", *sampled)
    marks = []

    def observe(progress: Progress) -> None:
        step = (progress.epoch - 1) * progress.steps_per_epoch + progress.step
        if step >= int(count) // 10 and (not marks or step >= int(count)):
            marks.append((step, family_cpu_seconds(os.getpid()), time.monotonic()))
        if len(marks) == 2:
            raise _EnoughSteps

    with engine_for(config.scaling, 0) as running:
        try:
            running.fit(FitJob(config, [stage], Location.of(out)), observe)
        except _EnoughSteps:
            done, cpu, wall = np.subtract(marks[1], marks[0])
    # A vector and a bias for each item, Adam's two moments of them, and a count of steps.
    state = 4 * stage.log.trained_items * (3 * (config.backbone.dim + 1) + 1)
    sizes = {
        "events": stage.log.manifest["rows"],
        "items": stage.log.trained_items,
        "state_gib": state / 2**30,
    }
    return {"cpu_seconds": cpu / done, "wall_seconds": wall / done, **sizes}


def balance(data: str, batch_size: str) -> dict:
    """Work is the positions in a batch, padding included. Ranks wait for each other at every step."""
    config, stage = _base_stage(data, f"train.batch_size={batch_size}")
    feed, ratios = stage.feed({}), {}
    for ranks in (2, 8):
        dealer = Dealer(feed.shard_rows, config.train.batch_size, feed.rows_per_fetch, config.seed, ranks)
        work = np.array(
            [
                [
                    batch["items"].size
                    for fetch in dealer.fetches(0, rank)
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
