"""A stage's feed as a LightningDataModule, for the runtime's Trainer or a user's own."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import count, islice

import pytorch_lightning as pl

from lightning_ccf.core.sampler import RowRange, ShardSampler
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.task import Batch, BatchSource, Stream


@dataclass(frozen=True)
class _Restartable:
    start: Callable[[], Iterator[Batch]]

    def __iter__(self) -> Iterator[Batch]:
        return self.start()


class BatchDataModule(pl.LightningDataModule):
    """Gives each rank its own batches. `start` is the (epoch, step) that the Trainer's first epoch has."""

    def __init__(
        self,
        feed: BatchSource,
        batch_size: int,
        seed: int,
        stream: Stream = map,
        start: tuple[int, int] = (0, 0),
        max_epochs: int | None = None,
    ) -> None:
        super().__init__()
        self.feed = feed
        self.batch_size = batch_size
        self.seed = seed
        self._stream = stream
        self._start = start
        self._max_epochs = max_epochs
        self._batches: Generator[Batch, None, None] | None = None
        self._next: tuple[int, int] | None = None

    @property
    def sampler(self) -> ShardSampler:
        ranks = self.trainer.world_size if self.trainer else 1
        return ShardSampler(self.feed.shard_rows, self.batch_size, self.feed.rows_per_fetch, self.seed, ranks)

    @property
    def _rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    def train_dataloader(self) -> _Restartable:
        return _Restartable(self._epoch_batches)

    def val_dataloader(self) -> _Restartable:
        return _Restartable(lambda: self.feed.validation_batches(self._rank, self.sampler.world_size))

    def teardown(self, stage: str = "") -> None:
        if self._batches is not None:
            self._batches.close()
        self._batches = self._next = None

    def _epoch_batches(self) -> Iterator[Batch]:
        epochs_run = self.trainer.current_epoch if self.trainer else 0
        epoch, first_step = self._start[0] + epochs_run, 0 if epochs_run else self._start[1]
        # One stream serves all epochs, so that the next one's batches are made while this one ends.
        if self._batches is None or self._next != (epoch, first_step):
            self.teardown()
            self._batches = self._batches_from(epoch, first_step)
        self._next = None
        for step in range(first_step, self.sampler.steps_per_epoch):
            yield {**next(self._batches), "seed": derive_seed(self.seed, "step", epoch, step, self._rank)}
        self._next = (epoch + 1, 0)

    def _batches_from(self, epoch: int, step: int) -> Generator[Batch, None, None]:
        sampler, rank = self.sampler, self._rank
        remaining = [f for f in sampler.row_ranges(epoch, rank) if f.first_step + len(f.batch_sizes) > step]

        def fetches() -> Iterator[RowRange]:
            yield from remaining
            for later in count(epoch + 1) if self._max_epochs is None else range(epoch + 1, self._max_epochs):
                yield from sampler.row_ranges(later, rank)

        fetched = self._stream(self.feed.train_batches, fetches())
        try:
            yield from islice(
                (b for batches in fetched for b in batches), step - remaining[0].first_step, None
            )
        finally:
            if isinstance(fetched, Generator):
                fetched.close()
