"""A least-squares job of two stages that is quick to train and notes where its parts ran."""

import os
import sys
import time
from dataclasses import dataclass

import numpy as np
from ray import cloudpickle

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal
from lightning_ccf.runtime.job import FitJob

ROWS = 64
# Workers cannot import the tests.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def note(folder, kind):
    import ray

    if ray.is_initialized():
        node = ray.get_runtime_context().get_node_id()
        (Location(folder) / "notes" / f"{kind}-{node}-{os.getpid()}").write_bytes(b"")


def noted(job, kind):
    """The (node, process id) of each process that did this kind of work."""
    names = (file.name.split("-") for file in (job.out / "notes").children())
    return [(node, int(pid)) for what, node, pid in names if what == kind]


def batch_of(rows):
    x = np.sin(np.outer(rows + 1, [1, 2, 3])).astype(np.float32)
    return {"x": x, "y": x @ np.array([1, -2, 3], np.float32)}


@dataclass(frozen=True)
class ToyFeed:
    folder: str
    shard_rows = (ROWS,)
    rows_per_fetch = 16

    def train_batches(self, fetch):
        note(self.folder, "fetch")
        rows = np.concatenate([part.rows() for part in fetch.slices])
        return [batch_of(part) for part in np.split(rows, np.cumsum(fetch.batch_sizes)[:-1])]

    def validation_batches(self, rank, world_size):
        yield batch_of(np.arange(ROWS, ROWS + 9))


@dataclass(frozen=True)
class ToyStage:
    name: str
    folder: str
    failure: BaseException | None = None
    goal = Goal("error", "min")

    @property
    def settings(self):
        return {"name": self.name}

    def feed(self, earlier):
        return ToyFeed(self.folder)

    def module(self, earlier):
        import torch

        from lightning_ccf.core.module import TaskModule, Term

        stage = self

        class ToyModule(TaskModule):
            def squares(self, batch):
                return (self.model(batch["x"])[:, 0] - batch["y"]).square()

            def terms(self, batch):
                if self.global_rank == 1 and stage.failure is not None:
                    print("the last words of rank 1", file=sys.stderr, flush=True)
                    if isinstance(stage.failure, SystemExit):
                        os._exit(9)
                    raise stage.failure
                return {"loss": Term(self.squares(batch).sum(), len(batch["y"]), 1.0)}

            def update_validation(self, batch):
                self.error = self.squares(batch).mean().item()

            def finish_validation(self):
                return {"error": self.error}

        note(self.folder, "train")
        return ToyModule(torch.nn.Linear(3, 1), RunConfig(task="toy").train)


def toy_job(folder, epochs=3, failure=None, **scaling):
    config = RunConfig(task="toy", train={"max_epochs": epochs, "batch_size": 16}, scaling=scaling)
    stages = [ToyStage(name, str(folder), failure) for name in ("first", "second")]
    return FitJob(config, stages, Location.of(folder))


class CountedRows:
    shard_rows = (700, 300, 801)
    rows_per_fetch = 400

    def train_batches(self, fetch):
        starts = np.cumsum([0, *self.shard_rows])
        rows = np.concatenate([starts[part.shard] + part.rows() for part in fetch.slices])
        return [{"rows": part} for part in np.split(rows, np.cumsum(fetch.batch_sizes)[:-1])]

    def validation_batches(self, rank, world_size):
        yield {"rows": np.zeros(1)}


class CountingStage:
    """Its weights count how often each row was trained on, so a step that a fault undoes is not counted."""

    name = "counting"
    goal = Goal("most_seen", "max")

    def feed(self, earlier):
        return CountedRows()

    def module(self, earlier):
        import torch

        from lightning_ccf.core.module import TaskModule, Term, world_size

        class Counting(TaskModule):
            def terms(self, batch):
                seen = torch.bincount(batch["rows"], minlength=len(self.model.seen))
                if world_size() > 1:
                    # Slow enough that the cluster changes within the first epoch.
                    time.sleep(0.6)
                    torch.distributed.all_reduce(seen)
                self.model.seen += seen
                return {"loss": Term(self.model(torch.ones(1)).square().sum(), 1, 1.0)}

            def update_validation(self, batch):
                pass

            def finish_validation(self):
                return {"least_seen": float(self.model.seen.min()), "most_seen": float(self.model.seen.max())}

        model = torch.nn.Linear(1, 1)
        model.register_buffer("seen", torch.zeros(sum(CountedRows.shard_rows), dtype=torch.int64))
        return Counting(model, RunConfig(task="toy", train={"batch_size": 16, "max_epochs": 2}).train)


def counting_job(folder, **scaling):
    train = {"max_epochs": 2, "checkpoint_seconds": 1}
    return FitJob(RunConfig(task="toy", train=train, scaling=scaling), [CountingStage()], Location.of(folder))
