"""A stage's batches as a LightningDataModule, for the runtime's Trainer or a user's own."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import pytorch_lightning as pl

from lightning_ccf.core.batches import with_seed
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.sampler import EpochPlan, RowRange, ShardSampler, steps_in_order
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.task import Batch, BatchSource, RegroupsRows, Stream

# Several ranks tell each other about this many coming steps in one exchange.
STEPS_AGREED_AT_ONCE = 16


@dataclass(frozen=True)
class _Loader:
    start: Callable[[], Iterator[Batch]]

    def __iter__(self) -> Iterator[Batch]:
        return self.start()


@dataclass(frozen=True)
class _SizedLoader(_Loader):
    steps: int

    def __len__(self) -> int:
        return self.steps


class BatchDataModule(pl.LightningDataModule):
    """Gives each rank its own batches.

    `start` is the (epoch, step) at which the Trainer's first epoch begins. `layouts` says how that epoch's
    earlier steps were divided, as [first step, *ShardSampler.layout] for each change. Without it they
    were divided as now.
    """

    def __init__(
        self,
        feed: BatchSource,
        batch_size: int,
        seed: int,
        stream: Stream = map,
        start: tuple[int, int] = (0, 0),
        max_epochs: int | None = None,
        layouts: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.feed = feed
        self.batch_size = batch_size
        self.seed = seed
        self.steps_in_epoch = 0
        # Time spent waiting for batches, apart from the first, whose wait is part of starting up.
        self.seconds_waited = 0.0
        self._stream = stream
        self._start = start
        self._max_epochs = max_epochs
        self.layouts = layouts
        self._batches: Generator[Batch, None, None] | None = None
        self._next: tuple[int, int] | None = None

    @property
    def sampler(self) -> ShardSampler:
        ranks = self.trainer.world_size if self.trainer else 1
        return ShardSampler(self.feed.shard_rows, self.batch_size, self.feed.rows_per_fetch, self.seed, ranks)

    @property
    def _rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    def train_dataloader(self) -> _Loader:
        # Lightning takes one length for all epochs, and an epoch that resumes halfway is shorter.
        if self._start[1]:
            return _Loader(self._epoch_batches)
        return _SizedLoader(self._epoch_batches, self.sampler.steps_per_epoch)

    @property
    def _module(self) -> TaskModule | None:
        module = self.trainer.lightning_module if self.trainer else None
        return module if isinstance(module, TaskModule) else None

    def val_dataloader(self) -> _Loader:
        if self._module is not None and self._module.validates_together:
            return _Loader(lambda: self.feed.validation_batches(0, 1))
        return _Loader(lambda: self.feed.validation_batches(self._rank, self.sampler.world_size))

    def teardown(self, stage: str = "") -> None:
        if self._batches is not None:
            self._batches.close()
        self._batches = self._next = None

    def _epoch_batches(self) -> Iterator[Batch]:
        epochs_run = self.trainer.current_epoch if self.trainer else 0
        epoch, first_step = self._start[0] + epochs_run, 0 if epochs_run else self._start[1]
        # One stream serves all epochs, so that the next one's batches are made while this one ends.
        is_new = self._batches is None or self._next != (epoch, first_step)
        if is_new:
            self.teardown()
            plan = self._plan(epoch, first_step)
            self._batches = self._batches_from(plan, first_step)
        assert self._batches is not None
        end = self.steps_in_epoch = plan.end_step if is_new else self.sampler.steps_per_epoch
        module = self._module if self.sampler.world_size > 1 else None
        at_once = 1 if module is None else STEPS_AGREED_AT_ONCE
        for start in range(first_step, end, at_once):
            steps, asked_at = range(start, min(start + at_once, end)), time.perf_counter()
            seeds = (derive_seed(self.seed, "step", epoch, step, self._rank) for step in steps)
            batches = [with_seed(next(self._batches), seed) for seed in seeds]
            if start > first_step or not is_new:
                self.seconds_waited += time.perf_counter() - asked_at
            if module is not None:
                module.agree_on(batches)
            for step, batch in zip(steps, batches, strict=True):
                self._next = (epoch + 1, 0) if step + 1 == end else None
                yield batch

    def _plan(self, epoch: int, step: int) -> EpochPlan:
        if not step or not self.layouts:
            return self.sampler.plan(epoch)
        steps_of = self.feed.steps_of_rows if isinstance(self.feed, RegroupsRows) else steps_in_order
        plan = self.sampler.with_layout(self.layouts[0][1:]).plan(epoch)
        for first_step, *layout in self.layouts[1:]:
            plan = plan.handed_over(first_step, layout, steps_of)
        return plan

    def _batches_from(self, plan: EpochPlan, step: int) -> Generator[Batch, None, None]:
        sampler, rank = self.sampler, self._rank
        remaining = [rows for rows in plan.row_ranges(rank) if rows.end_step > step]

        def row_ranges() -> Iterator[RowRange]:
            yield from remaining
            after = plan.epoch + 1
            for later in count(after) if self._max_epochs is None else range(after, self._max_epochs):
                yield from sampler.row_ranges(later, rank)

        made = self._stream(self.feed.train_batches, row_ranges())
        try:
            yield from islice((b for batches in made for b in batches), step - remaining[0].first_step, None)
        finally:
            if isinstance(made, Generator):
                made.close()
