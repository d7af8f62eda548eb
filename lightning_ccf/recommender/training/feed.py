"""A stage's batches, made from a prepared log wherever the runtime asks for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import torch

from lightning_ccf.artifacts.tensor_file import read_tensors
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Batch
from lightning_ccf.data.log.prepared import TRAIN, VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog, sample_limits
from lightning_ccf.recommender.config import ConstraintConfig, RecommenderConfig
from lightning_ccf.recommender.model import RecommenderModel
from lightning_ccf.recommender.nearest import nearest_others
from lightning_ccf.recommender.per_process import PerProcess
from lightning_ccf.recommender.plan import Plan, candidates_of
from lightning_ccf.recommender.rules import Rule
from lightning_ccf.recommender.saved import catalogue_for_training
from lightning_ccf.recommender.scoring.questions import questions_of
from lightning_ccf.recommender.training.batches import BatchMaker
from lightning_ccf.recommender.training.bundles import Bundle, chunks_in
from lightning_ccf.recommender.training.chunks import Chunks, cut_chunks, equal_work_cuts
from lightning_ccf.recommender.training.selection import Counterfactuals, Selector, make_counterfactuals

_EVENTS_PER_FETCH = 200_000
# Counterfactuals are made for several batches at once: enough to fill the base model's pass, and so few
# that their chunks are of like length.
_EVENTS_PER_SELECTION = 16_000


@dataclass(frozen=True)
class RecommenderFeed:
    config: RecommenderConfig
    constraint: ConstraintConfig
    plan: Plan
    log: PreparedLog
    bundles: tuple[Bundle, ...]
    base_weights: Location | None = None
    loaded: PerProcess = field(default_factory=PerProcess)

    @property
    def shard_rows(self) -> list[int]:
        return chunks_in(self.bundles)

    @property
    def rows_per_fetch(self) -> int:
        return _EVENTS_PER_FETCH // self.config.backbone.max_history

    def train_batches(self, fetch: RowRange) -> list[Batch]:
        loaded, seed = self.loaded.get(_Loaded, self), self.config.seed
        chunks = self._chunks(fetch, loaded)
        chunks = chunks.take(np.argsort(chunks.lengths, kind="stable"))
        cuts = equal_work_cuts(chunks.lengths, len(fetch.batch_sizes))
        # All ranks shuffle alike, so their batches have like lengths at each step.
        shuffle = np.random.default_rng(derive_seed(seed, "batches", fetch.epoch, fetch.first_step))
        steps = iter(fetch.first_step + shuffle.permutation(len(cuts) - 1))
        together = max(1, _EVENTS_PER_SELECTION * (len(cuts) - 1) // int(chunks.lengths.sum()))
        batches = {}
        for first in range(0, len(cuts) - 1, together):
            borders = cuts[first : first + together + 1]
            group = chunks.take(slice(borders[0], borders[-1]))
            edits = self._counterfactuals(group, loaded)
            for start, stop in pairwise(borders - borders[0]):
                part, step = group.take(slice(start, stop)), int(next(steps))
                own_edits = [each.take(slice(start, stop), part.histories.shape[1]) for each in edits]
                batches[step] = loaded.maker.make(part, own_edits, fetch.epoch, step)
        return [batches[step] for step in sorted(batches)]

    def validation_batches(self, rank: int, world_size: int) -> Iterator[Batch]:
        return iter(self.loaded.get(_Loaded, self).validation[rank::world_size])

    def _chunks(self, fetch: RowRange, loaded: "_Loaded") -> Chunks:
        seed = derive_seed(self.config.seed, "chunks", fetch.epoch)
        width, parts = self.config.backbone.max_history, []
        for dealt in fetch.slices:
            rows, bundle = dealt.rows(), self.bundles[dealt.shard]
            for piece, users in zip(bundle, loaded.training_events(bundle), strict=True):
                wanted = piece.index + piece.of * rows[(rows >= 0) & (rows < piece.chunks)]
                parts.append(cut_chunks(users, wanted, width, seed, self.log.has_time))
                rows = rows - piece.chunks
        return Chunks.join(parts)

    def _counterfactuals(self, chunks: Chunks, loaded: "_Loaded") -> list[Counterfactuals]:
        if self.constraint.name != "discrete":
            return []
        selector = loaded.selector if self.constraint.select else None
        targets = loaded.maker.targets(chunks)
        seeds = (derive_seed(self.config.seed, "edits", slot) for slot in range(self.constraint.n))
        return [
            make_counterfactuals(chunks, targets, loaded.rule, selector, self.constraint, s) for s in seeds
        ]


class _Loaded:
    """What a feed reads once in each process."""

    def __init__(self, feed: RecommenderFeed) -> None:
        self._feed = feed
        self._latest: tuple[Bundle, list[Sequences]] = ((), [])
        self.catalogue: Catalogue = catalogue_for_training(feed.config, feed.log)
        self.maker = BatchMaker(feed.config, feed.constraint, feed.plan, self.catalogue)
        nearest = cache(lambda: nearest_others(self.selector.rows[:, :-1]))
        self.rule = Rule(feed.constraint.rule, feed.constraint.edit_rate, feed.log.trained_items, nearest)

    def training_events(self, bundle: Bundle) -> list[Sequences]:
        # Read once, since another thread may replace it.
        latest = self._latest
        if latest[0] != bundle:
            shards = (self._feed.log.sequences(piece.shard) for piece in bundle)
            latest = self._latest = (bundle, [users.only(users.split == TRAIN) for users in shards])
        return latest[1]

    @cached_property
    def selector(self) -> Selector:
        feed = self._feed
        assert feed.base_weights is not None
        base = RecommenderModel.from_weights(feed.config.backbone, read_tensors(feed.base_weights)[0])
        # A Ray Data task is given no GPU. The process that trains has one in use already.
        on_gpu = feed.config.scaling.use_gpu and torch.cuda.is_initialized()
        return Selector(base, feed.log.trained_items, "cuda" if on_gpu else "cpu")

    @cached_property
    def validation(self) -> list[Batch]:
        """The same batches whatever the number of ranks. Their size is bounded by `sample_users`."""
        config, log = self._feed.config, IndexedLog(self._feed.log, self.catalogue)
        candidates = candidates_of(config, log.log)
        return [
            {"questions": questions}
            for shard, limit in sample_limits(log.log, config.evaluation.sample_users).items()
            for questions in questions_of(log.sequences(shard, limit), VALIDATION, candidates, self.catalogue)
        ]
