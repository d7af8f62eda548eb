"""Batches of a prepared table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.task import Batch
from lightning_ccf.forecaster.table.keys import ROW_KEY
from lightning_ccf.forecaster.table.prepared import PreparedTable

_VALIDATION_BATCH = 8192


class TableFeed:
    """A batch has `numbers`, `codes`, the standardised target `y`, and the uniform draws `r` and `tie`."""

    def __init__(self, prepared: PreparedTable, seed: int) -> None:
        self._profile = prepared.profile
        self._splits = {split: prepared.rows(split) for split in ("train", "validation")}
        self._seed = seed
        # The last shard of each split. A small table has only one, and is read once.
        self._last: dict[str, tuple[int, Batch]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": {}}

    @property
    def shard_rows(self) -> Sequence[int]:
        return [shard.rows for shard in self._splits["train"].parts]

    @property
    def rows_per_fetch(self) -> int:
        return max(self.shard_rows)

    def train_batches(self, fetch: RowRange) -> list[Batch]:
        pieces = []
        for part in fetch.slices:
            chosen = part.rows()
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
            table = rows.table(rows.parts[index], [*columns.features, columns.target, ROW_KEY])
            y = self._profile.target.values.standardise(table[columns.target].to_numpy())
            arrays = {
                **self._profile.encode(table),
                "y": y.astype(np.float32),
                "key": table[ROW_KEY].to_numpy(),
            }
            last = self._last[split] = (index, arrays)
        return last[1]

    def _with_draws(self, rows: Batch, epoch: int | str) -> Batch:
        keys = rows.pop("key")
        draws = {name: uniform(derive_seed(self._seed, name, epoch), keys) for name in ("r", "tie")}
        return rows | {name: values.astype(np.float32) for name, values in draws.items()}


def _cut(rows: Batch, start: int, stop: int) -> Batch:
    return {name: array[start:stop] for name, array in rows.items()}
