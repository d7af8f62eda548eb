"""A stage's batches, made from a prepared log wherever the runtime asks for them."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.core.pipeline import DataStep, Pipeline
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.data.log.prepared import VALIDATION, Sequences
from lightning_ccf.recommender.catalogue import sample_limits
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.selection import Selector
from lightning_ccf.recommender.evaluation.batch import EvalBatch, eval_batches
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.chunks import Chunks, cut_chunks, equal_padded_cuts
from lightning_ccf.recommender.network.batching.maker import BatchMaker
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.network.batching.shard_groups import ShardGroup, chunks_in
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.objective import Objective
from lightning_ccf.recommender.network.plan import Plan

_EVENTS_PER_FETCH = 200_000
# Counterfactuals are made for several batches at once: enough to fill the base model's pass, and so few
# that their chunks are of like length.
_EVENTS_PER_SELECTION = 16_000
_CHUNKS_ALWAYS_KEPT = 2000


@dataclass(frozen=True)
class ChunkGroup:
    """The chunks of several batches. Those from `borders[i]` to `borders[i + 1]` are for `steps[i]`."""

    chunks: Chunks
    borders: NDArray[np.int64]
    epoch: int
    steps: NDArray[np.int64]
    edits: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class RecommenderSource:
    """The picklable source of a stage's training and validation batches.

    `base` loads the frozen model that selects edits. It is None for a constraint that needs none. An epoch
    has only a `share` of a large shard's chunks, which are in the order of their users' hashes.
    """

    data: TrainingData
    constraint: ConstraintConfig
    plan: Plan
    base: Callable[[], RecommenderModel] | None = None
    least_rows_per_fetch: int = 0
    share: float = 1.0
    loaded: PerProcess = field(default_factory=PerProcess)

    @property
    def shard_rows(self) -> list[int]:
        return [
            max(round(self.share * each), min(each, _CHUNKS_ALWAYS_KEPT))
            for each in chunks_in(self.data.groups)
        ]

    @property
    def rows_per_fetch(self) -> int:
        return max(_EVENTS_PER_FETCH // self.data.backbone.max_history, self.least_rows_per_fetch)

    @property
    def train_batches(self) -> Pipeline:
        steps = [DataStep("read_chunks", self._read)]
        if self.constraint.name != "none":
            # An edit that the base model rejects is drawn again, so editing and selecting are one step.
            name = "make_counterfactuals" if self.base is None else "select_counterfactuals"
            steps.append(DataStep(name, self._edit, holds_model=self.base is not None))
        return Pipeline([*steps, DataStep("make_batches", self._make)])

    def steps_of_rows(self, rows: RowRange) -> NDArray[np.int64]:
        chunks, places = self._chunks(rows)
        order, cuts, steps = self._batching(chunks, rows)
        found = np.empty(len(chunks), np.int64)
        found[places[order]] = np.repeat(steps, np.diff(cuts))
        return found

    def validation_batches(self, rank: int, world_size: int) -> Iterator[EvalBatch]:
        return iter(self.loaded.get(_Loaded, self).validation[rank::world_size])

    def _read(self, ranges: list[RowRange]) -> list[ChunkGroup]:
        (rows,) = ranges
        chunks, _ = self._chunks(rows)
        order, cuts, steps = self._batching(chunks, rows)
        together = max(1, _EVENTS_PER_SELECTION * len(steps) // int(chunks.lengths.sum()))
        groups = []
        for first in range(0, len(steps), together):
            borders = cuts[first : first + together + 1]
            own = chunks.take(order[borders[0] : borders[-1]])
            groups.append(ChunkGroup(own, borders - borders[0], rows.epoch, steps[first : first + together]))
        return groups

    def _edit(self, groups: list[ChunkGroup]) -> list[ChunkGroup]:
        loaded = self.loaded.get(_Loaded, self)
        return [replace(group, edits=loaded.edits(group.chunks)) for group in groups]

    def _make(self, groups: list[ChunkGroup]) -> list[SequenceBatch]:
        maker, batches = self.loaded.get(_Loaded, self).maker, {}
        for group in groups:
            for step, (start, stop) in zip(group.steps.tolist(), pairwise(group.borders), strict=True):
                part = group.chunks.take(slice(start, stop))
                edits = [each.take(slice(start, stop), part.histories.shape[1]) for each in group.edits]
                batches[step] = maker.make(part, edits, group.epoch, step)
        return [batches[step] for step in sorted(batches)]

    def _batching(self, chunks: Chunks, rows: RowRange) -> tuple[NDArray, NDArray, NDArray]:
        """The chunks' order by length, where that order is cut into batches, and each batch's step."""
        order = np.argsort(chunks.lengths, kind="stable")
        cuts = equal_padded_cuts(chunks.lengths[order], len(rows.batch_sizes))
        # All ranks shuffle alike, so their batches have like lengths at each step.
        seed = derive_seed(self.data.config.seed, "batches", rows.epoch, rows.first_step)
        return order, cuts, rows.first_step + np.random.default_rng(seed).permutation(len(cuts) - 1)

    def _chunks(self, fetch: RowRange) -> tuple[Chunks, NDArray[np.int64]]:
        """The range's chunks, shard by shard, and the place that each has among the range's rows."""
        loaded, seed = (
            self.loaded.get(_Loaded, self),
            derive_seed(self.data.config.seed, "chunks", fetch.epoch),
        )
        width, parts, places, before = self.data.backbone.max_history, [], [], 0
        for dealt in fetch.slices:
            rows, group = dealt.rows(), self.data.groups[dealt.shard]
            for piece, users in zip(group, loaded.training_events(group), strict=True):
                inside = np.flatnonzero((rows >= 0) & (rows < piece.chunks))
                wanted = piece.index + piece.of * rows[inside]
                parts.append(cut_chunks(users, wanted, width, seed, self.data.log.has_time, self.data.fields))
                places.append(before + inside)
                rows = rows - piece.chunks
            before += len(dealt)
        return Chunks.join(parts), np.concatenate(places)


class _Loaded:
    """What a source reads once in each process."""

    def __init__(self, source: RecommenderSource) -> None:
        self._data, self._plan, self._base = source.data, source.plan, source.base
        self._latest: tuple[ShardGroup, list[Sequences]] = ((), [])
        self._loading = threading.Lock()
        self._selector: Selector | None = None
        objective = Objective.of(source.data, source.plan, source.constraint)
        self.maker = BatchMaker(
            objective.loss, objective.constraint, source.plan.sparse_items, source.data.config.seed
        )

    def training_events(self, group: ShardGroup) -> list[Sequences]:
        # Read once, since another thread may replace it.
        latest = self._latest
        if latest[0] != group:
            latest = self._latest = (group, [self._data.sequences(piece.shard) for piece in group])
        return latest[1]

    def edits(self, chunks: Chunks) -> list:
        if self.maker.constraint is None:
            return []
        return self.maker.constraint.edit(chunks, self.maker.targets(chunks), self.selector, self.maker.seed)

    def selector(self) -> Selector:
        # Several threads ask at once, and each would put a model on the GPU.
        with self._loading:
            self._selector = self._selector or self._new_selector()
        return self._selector

    def _new_selector(self) -> Selector:
        assert self._base is not None, "a rule or constraint that reads the base model must say so"
        # Ray Data's processes get a GPU only on request. The process that trains has one in use already.
        scaling = self._data.config.scaling
        on_gpu = scaling.selects_on_gpus or (scaling.use_gpu and torch.cuda.is_initialized())
        return Selector(self._base(), self._data.catalogue.trained, "cuda" if on_gpu else "cpu")

    @cached_property
    def validation(self) -> list[EvalBatch]:
        """The validation batches, of about `sample_users` users. The number of ranks does not alter them."""
        data, candidates = self._data, self._plan.candidates
        return [
            batch
            for shard, limit in sample_limits(data.log, data.config.evaluation.sample_users).items()
            for batch in eval_batches(
                data.indexed.sequences(shard, limit),
                VALIDATION,
                candidates,
                data.catalogue,
                self._plan.horizon,
            )
        ]
