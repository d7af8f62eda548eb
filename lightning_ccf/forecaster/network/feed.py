"""Batches of a prepared table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.task import Batch
from lightning_ccf.forecaster.table.keys import ROW_KEY
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.table.profile import Shape, finite_or_not

_VALIDATION_BATCH = 4096
# In spreads of the target. A validation row may lie further out than float32 can square.
_FARTHEST = 1e12


class TableFeed:
    """Makes batches of `numbers`, `codes`, the standardised target `y`, and each row's `weight`.

    `r` and `tie` are uniform draws. `side` is -1 or 1 where the target is on a bound, and `atom` is the
    number of its atom, from 1. `far` marks targets beyond the fences. `shape` is given for a network that
    works in its units. An epoch goes over the training rows `passes` times.
    """

    def __init__(
        self, prepared: PreparedTable, seed: int, shape: Shape | None = None, passes: int = 1
    ) -> None:
        self._profile = prepared.profile
        self._shape = shape
        self._passes = passes
        self._splits = {split: prepared.rows(split) for split in ("train", "validation")}
        self._seed = seed
        # The last shard of each split. A small table has only one, and is read once.
        self._last: dict[str, tuple[int, Batch]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": {}}

    @property
    def shard_rows(self) -> Sequence[int]:
        return [shard.rows * self._passes for shard in self._splits["train"].parts]

    @property
    def rows_per_fetch(self) -> int:
        return max(self.shard_rows)

    def train_batches(self, fetch: RowRange) -> list[Batch]:
        pieces = []
        for part in fetch.slices:
            chosen = part.rows() % self._splits["train"].parts[part.shard].rows
            pieces.append({name: array[chosen] for name, array in self.shard("train", part.shard).items()})
        rows = self._with_draws(
            {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]}, fetch.epoch
        )
        ends = np.cumsum(fetch.batch_sizes).tolist()
        return [_cut(rows, end - size, end) for size, end in zip(fetch.batch_sizes, ends, strict=True)]

    def validation_batches(self, rank: int, world_size: int) -> Iterator[Batch]:
        shards = self._splits["validation"].parts
        total = sum(shard.rows for shard in shards)
        first, last = total * rank // world_size, total * (rank + 1) // world_size
        for index, shard in enumerate(shards):
            start, stop = max(first, 0), min(last, shard.rows)
            for at in range(start, stop, _VALIDATION_BATCH):
                rows = _cut(self.shard("validation", index), at, min(at + _VALIDATION_BATCH, stop))
                yield self._with_draws(rows, "validation")
            first, last = first - shard.rows, last - shard.rows

    def shard(self, split: str, index: int) -> Batch:
        last = self._last.get(split)
        if last is None or last[0] != index:
            columns, rows = self._profile.columns, self._splits[split]
            names = [
                *columns.features,
                columns.target,
                *filter(None, [columns.weight, columns.exposure]),
                ROW_KEY,
            ]
            table = rows.table(rows.parts[index], names)
            arrays = {
                **self._profile.encode(table),
                **self._targets(table[columns.target].to_numpy()),
                "weight": self._profile.learning_weights(table).astype(np.float32),
                "key": table[ROW_KEY].to_numpy(),
            }
            last = self._last[split] = (index, arrays)
        return last[1]

    def _targets(self, y: NDArray[np.float64]) -> Batch:
        target = self._profile.target
        atoms, bounds = (target.shape.atoms, target.shape.bounds) if target.shape else ((), (None, None))
        (low, high), near = finite_or_not(bounds), (target.step or 0) / 2
        atom = np.zeros(len(y), np.int64)
        for number, value in enumerate(atoms, 1):
            atom[np.abs(y - value) <= near] = number
        side = (y >= high - near).astype(np.int64) - (y <= low + near)
        y = y.clip(low, high)
        far = Shape.outside(y, target.shape.fences if target.shape else (None, None))
        if self._shape and self._shape.far:
            standard = self._shape.squeezed(y)
        else:
            # A network with a single mode learns a far target as the last ordinary one on its side.
            y = np.where(far, y.clip(target.values.quantiles[0], target.values.quantiles[-1]), y)
            standard = (self._shape.rest if self._shape else target.values).standardise(y)
        return {
            "y": standard.clip(-_FARTHEST, _FARTHEST).astype(np.float32),
            "side": side,
            "atom": atom,
            "far": far,
        }

    def _with_draws(self, rows: Batch, epoch: int | str) -> Batch:
        keys = rows.pop("key")
        draws = {name: uniform(derive_seed(self._seed, name, epoch), keys) for name in ("r", "tie")}
        return rows | {name: values.astype(np.float32) for name, values in draws.items()}


def _cut(rows: Batch, start: int, stop: int) -> Batch:
    return {name: array[start:stop] for name, array in rows.items()}
