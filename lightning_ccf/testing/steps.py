"""A small model and its batches, without a Trainer."""

from collections.abc import Mapping
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lightning_ccf.core.batches import with_seed
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import to_device
from lightning_ccf.store.tensor_file import write_tensors
from lightning_ccf.tasks import load_config, task_for
from lightning_ccf.workflows.prepare import prepare
from lightning_ccf.workflows.simulate import simulate

Settings = Mapping[str, Any]


@cache
def scratch() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="lccf-testing-")


@cache
def small_log() -> str:
    """A prepared, simulated log with ratings and times. It lasts as long as this process."""
    made = simulate(2000, users=80, items=60, out=f"{scratch().name}/log")
    settings = {key: made[key] for key in ("data.path", "data.positive_from")}
    return prepare("recommender", settings, out=f"{scratch().name}/prepared")


def last_stage(settings: Settings) -> Any:
    task = task_for(load_config("recommender", settings))
    return task.stages(Location.of(settings["data.path"]))[-1]


def module_and_batches(
    settings: Settings, folder: Any, rank: int = 0, ranks: int = 1
) -> tuple[Any, list[Any]]:
    """The last stage's module and first epoch. An untrained model stands in `folder` as its base."""
    torch.manual_seed(0)
    earlier = {"base": Location.of(folder) / f"base-{rank}.safetensors"}
    base = last_stage(
        {key: v for key, v in settings.items() if not key.startswith("constraint.options")}
        | {"constraint.name": "none", "train.shard_items": False}
    )
    write_tensors(earlier["base"], base.module({}).model.state_dict())
    stage = last_stage(settings)
    module, source = stage.module(earlier), stage.feed(earlier)
    sampler = ShardSampler(source.shard_rows, module.train_config.batch_size, source.rows_per_fetch, 0, ranks)
    batches = [batch for rows in sampler.row_ranges(0, rank) for batch in source.train_batches(rows)]
    return module, [with_seed(to_device(batch, "cpu"), step) for step, batch in enumerate(batches)]
