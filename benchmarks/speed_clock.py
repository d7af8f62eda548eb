"""Times our own training, on the product's path and in a bare loop."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch

import lightning_ccf.recommender.network.module  # noqa: F401 (no clock is to count the import)
from benchmarks.markdown import row
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import to_device
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.tasks import load_config, task_for

ONE_THREAD = {"scaling.threads": 1, "constraint.name": "none", "train.patience": 1000}


def now(on_gpu=False):
    """CPU seconds, which other work on the machine disturbs least; on a GPU, wall seconds."""
    if on_gpu:
        torch.cuda.synchronize()
        return time.time()
    return time.process_time()


@dataclass(frozen=True)
class Wrapped:
    """A stage that is another in all that it does not override."""

    stage: object

    def __getattr__(self, name):
        if name.startswith("_") or name == "stage":
            raise AttributeError(name)
        return getattr(self.stage, name)


@dataclass(frozen=True)
class Timed(Wrapped):
    """A stage whose module notes how long each epoch's steps take, with the making of their batches."""

    notes: str

    def module(self, earlier):
        started = now()
        module, marks = self.stage.module(earlier), {}
        building = now() - started

        def start():
            marks.update(work=now(module.on_gpu), wall=time.time())

        def first_step(*_):
            marks.setdefault("first_step", time.time())

        def stop():
            note = {"work": now(module.on_gpu) - marks["work"], "wall": time.time() - marks["wall"]}
            if module.global_rank == 0:
                with open(self.notes, "a") as notes:
                    print(
                        json.dumps(
                            {
                                "stage": self.name,
                                "first_step": marks["first_step"],
                                "building": building,
                                **note,
                            }
                        ),
                        file=notes,
                    )

        module.on_train_epoch_start, module.on_train_batch_end, module.on_validation_start = (
            start,
            first_step,
            stop,
        )
        return module


def stages_for(prepared, settings):
    config = load_config(
        "ml-100k", {"data": {"dataset": None, "split": None, "path": prepared}} | ONE_THREAD | settings
    )
    return config, task_for(config).stages(Location.of(prepared))


def timed_epochs(prepared, settings, is_enough=lambda scores: False):
    """For each stage, a row an epoch: `work` and `wall` seconds of its steps, and its validation scores."""
    config, stages = stages_for(prepared, settings)
    with tempfile.TemporaryDirectory() as folder, engine_for(config.scaling, 0) as engine:
        job = FitJob(config, [Timed(stage, f"{folder}/notes") for stage in stages], Location.of(folder))
        engine.fit(job, lambda progress: progress.scores is not None and is_enough(progress.scores))
        notes = [json.loads(line) for line in Path(folder, "notes").read_text().splitlines()]
        return {
            name: [
                row | note
                for row, note in zip(result["curve"], [n for n in notes if n["stage"] == name], strict=True)
            ]
            for name, result in job.results().items()
        }


def steady(epochs, clock="work"):
    """The first epoch pays for starting up."""
    return [epoch[clock] for epoch in epochs[1:]]


class BareLoop:
    """The same model and loss on ready-made batches, with no Trainer and no data path."""

    def __init__(self, prepared, settings):
        config, (stage,) = stages_for(prepared, settings)
        self.on_gpu = config.scaling.use_gpu
        self.device = "cuda" if self.on_gpu else "cpu"
        torch.manual_seed(0)
        self.module, source = stage.module({}).to(self.device), stage.feed({})
        sampler = ShardSampler(source.shard_rows, stage.step_size.chunks, source.rows_per_fetch, 0, 1)
        made = (batch for rows in sampler.row_ranges(0, 0) for batch in source.train_batches(rows))
        self.batches = [to_device(batch, self.device) for batch in made]
        self.optimizer = self.module.configure_optimizers()

    def epoch(self, steps=None):
        """The seconds that the first `steps` batches take, or all."""
        torch.set_flush_denormal(True)
        started = now(self.on_gpu)
        for batch in self.batches[:steps]:
            with torch.autocast(self.device, torch.bfloat16, enabled=self.on_gpu):
                loss = self.module.training_step(batch)
            self.optimizer.zero_grad()
            loss.backward()
            self.module.on_after_backward()
            self.optimizer.step()
        return now(self.on_gpu) - started


def spread(values, unit="s", scale=1):
    return f"{median(values) * scale:.3g} {unit} ({min(values) * scale:.3g} to {max(values) * scale:.3g})"


def ratio_row(measure, ours, other, target, faster=False):
    ratio = median(other) / median(ours) if faster else median(ours) / median(other)
    row(measure, spread(ours), spread(other), f"{ratio:.3g} times{' faster' * faster}", target)
