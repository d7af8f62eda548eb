"""Which rows each rank trains on at each step. The order is a function of seed and epoch alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed


@dataclass(frozen=True)
class ShardSlice:
    """A range within one shard's rows, as this epoch shuffles them.

    With `places`, the range is within those places of the shuffle: the rows that a resumed epoch has left.
    """

    shard: int
    shard_rows: int
    start: int
    stop: int
    shuffle_seed: int
    places: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return self.stop - self.start

    def rows(self) -> NDArray[np.int64]:
        return np.random.default_rng(self.shuffle_seed).permutation(self.shard_rows)[self._places()]

    def only(self, wanted: NDArray[np.bool_]) -> "ShardSlice":
        places = tuple(self._places()[wanted].tolist())
        return replace(self, start=0, stop=len(places), places=places)

    def _places(self) -> NDArray[np.int64]:
        if self.places is None:
            return np.arange(self.start, self.stop)
        return np.array(self.places[self.start : self.stop], np.int64)


@dataclass(frozen=True)
class RowRange:
    """Consecutive steps of one rank. The slices' rows, in order, are cut into batches of these sizes."""

    epoch: int
    first_step: int
    batch_sizes: tuple[int, ...]
    slices: tuple[ShardSlice, ...]

    @property
    def end_step(self) -> int:
        return self.first_step + len(self.batch_sizes)


# For each row of a range, in the slices' order, the step whose batch holds it.
StepsOfRows = Callable[[RowRange], NDArray[np.int64]]


def steps_in_order(rows: RowRange) -> NDArray[np.int64]:
    return np.repeat(np.arange(rows.first_step, rows.end_step), rows.batch_sizes)


@dataclass(frozen=True)
class EpochPlan:
    """An epoch's rows from `first_step` on, in one line, of which each rank has an equal stretch.

    All ranks take the same number of steps, and no batch is empty.
    """

    epoch: int
    first_step: int
    line: tuple[ShardSlice, ...]
    batch_size: int
    rows_per_range: int
    world_size: int

    @cached_property
    def _borders(self) -> NDArray[np.int64]:
        return np.cumsum([0, *map(len, self.line)])

    @property
    def end_step(self) -> int:
        return self.first_step + _steps(int(self._borders[-1]), self.batch_size, self.world_size)

    def row_ranges(self, rank: int) -> list[RowRange]:
        steps = self.end_step - self.first_step
        first, last = (int(self._borders[-1]) * r // self.world_size for r in (rank, rank + 1))
        cuts = first + (last - first) * np.arange(steps + 1) // steps
        steps_per_range = max(1, self.rows_per_range * self.world_size // self.batch_size)
        ranges = []
        for step in range(0, steps, steps_per_range):
            own = cuts[step : step + steps_per_range + 1]
            slices = self._between(int(own[0]), int(own[-1]))
            ranges.append(RowRange(self.epoch, self.first_step + step, tuple(np.diff(own).tolist()), slices))
        return ranges

    def handed_over(self, step: int, layout: Sequence[int], steps_of: StepsOfRows) -> "EpochPlan":
        """The rows that no rank had trained on before `step`, in another `ShardSampler.layout`."""
        world_size, batch_size, rows_per_range = layout
        left: list[ShardSlice] = []
        for rows in (rows for rank in range(self.world_size) for rows in self.row_ranges(rank)):
            if rows.first_step >= step:
                left += rows.slices
            elif rows.end_step > step:
                unseen = np.split(steps_of(rows) >= step, np.cumsum([len(part) for part in rows.slices]))
                left += [part.only(own) for part, own in zip(rows.slices, unseen, strict=False) if own.any()]
        # A rank cannot sit a step out, so with fewer rows left than ranks, those few are used again.
        left *= math.ceil(world_size / sum(map(len, left)))
        return EpochPlan(self.epoch, step, tuple(left), batch_size, rows_per_range, world_size)

    def _between(self, start: int, stop: int) -> tuple[ShardSlice, ...]:
        borders, slices = self._borders, []
        for place in range(np.searchsorted(borders, start, "right") - 1, np.searchsorted(borders, stop)):
            part = self.line[place]
            shift = part.start - int(borders[place])
            slices.append(
                replace(part, start=max(start + shift, part.start), stop=min(stop + shift, part.stop))
            )
        return tuple(slices)


@dataclass(frozen=True)
class ShardSampler:
    """Lines the shards up in a fresh order each epoch, and shuffles the rows within each."""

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
        return _steps(sum(self.shard_rows), self.batch_size, self.world_size)

    @property
    def layout(self) -> list[int]:
        """All that decides, beside the seed, which rank gets which rows at which step."""
        return [self.world_size, self.batch_size, self.rows_per_fetch]

    def with_layout(self, layout: Sequence[int]) -> "ShardSampler":
        world_size, batch_size, rows_per_fetch = layout
        return replace(self, world_size=world_size, batch_size=batch_size, rows_per_fetch=rows_per_fetch)

    def plan(self, epoch: int) -> EpochPlan:
        random = np.random.default_rng(derive_seed(self.seed, "shards", epoch))
        line = tuple(
            ShardSlice(shard, rows, 0, rows, derive_seed(self.seed, "rows", epoch, shard))
            for shard in random.permutation(len(self.shard_rows)).tolist()
            if (rows := int(self.shard_rows[shard]))
        )
        return EpochPlan(epoch, 0, line, self.batch_size, self.rows_per_fetch, self.world_size)

    def row_ranges(self, epoch: int, rank: int) -> list[RowRange]:
        return self.plan(epoch).row_ranges(rank)


def _steps(rows: int, batch_size: int, world_size: int) -> int:
    return min(math.ceil(rows / batch_size), rows // world_size)
