"""Which rows each rank trains on at each step. The order is a function of seed and epoch alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed


@dataclass(frozen=True)
class ShardSlice:
    """A range within one shard's rows, as this epoch shuffles them."""

    shard: int
    shard_rows: int
    start: int
    stop: int
    shuffle_seed: int

    def rows(self) -> NDArray[np.int64]:
        return np.random.default_rng(self.shuffle_seed).permutation(self.shard_rows)[self.start : self.stop]


@dataclass(frozen=True)
class RowRange:
    """Consecutive steps of one rank. The slices' rows, in order, are cut into batches of these sizes."""

    epoch: int
    first_step: int
    batch_sizes: tuple[int, ...]
    slices: tuple[ShardSlice, ...]


@dataclass(frozen=True)
class ShardSampler:
    """Lines the shards up in a fresh order each epoch, and gives each rank an equal stretch of the line.

    Every row is dealt once an epoch, all ranks take the same number of steps, and no batch is empty.
    """

    shard_rows: Sequence[int]
    batch_size: int
    rows_per_fetch: int
    seed: int
    world_size: int

    def __post_init__(self) -> None:
        if sum(self.shard_rows) < self.world_size:
            raise InputError(
                f"The training data makes {sum(self.shard_rows)} rows, too few for {self.world_size} "
                "workers. Use more data or lower scaling.workers."
            )

    @property
    def steps_per_epoch(self) -> int:
        rows = sum(self.shard_rows)
        return min(math.ceil(rows / self.batch_size), rows // self.world_size)

    def row_ranges(self, epoch: int, rank: int) -> list[RowRange]:
        order = np.random.default_rng(derive_seed(self.seed, "shards", epoch)).permutation(
            len(self.shard_rows)
        )
        borders = np.concatenate([[0], np.cumsum(np.asarray(self.shard_rows)[order])])
        steps = self.steps_per_epoch
        first, last = (int(borders[-1]) * r // self.world_size for r in (rank, rank + 1))
        cuts = first + (last - first) * np.arange(steps + 1) // steps
        steps_per_fetch = max(1, self.rows_per_fetch * self.world_size // self.batch_size)
        fetches = []
        for step in range(0, steps, steps_per_fetch):
            own = cuts[step : step + steps_per_fetch + 1]
            slices = self._slices(epoch, order, borders, int(own[0]), int(own[-1]))
            fetches.append(RowRange(epoch, step, tuple(np.diff(own).tolist()), slices))
        return fetches

    def _slices(
        self, epoch: int, order: NDArray[np.int64], borders: NDArray[np.int64], start: int, stop: int
    ) -> tuple[ShardSlice, ...]:
        slices = []
        for place in range(np.searchsorted(borders, start, "right") - 1, np.searchsorted(borders, stop)):
            shard, offset = int(order[place]), int(borders[place])
            rows = int(self.shard_rows[shard])
            if rows:
                seed = derive_seed(self.seed, "rows", epoch, shard)
                slices.append(ShardSlice(shard, rows, max(start - offset, 0), min(stop - offset, rows), seed))
        return tuple(slices)
