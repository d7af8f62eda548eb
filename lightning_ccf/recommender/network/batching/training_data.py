"""The events that a stage trains on, and the items that its model has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog, Sequences
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.network.batching.shard_groups import ShardGroup, shard_groups_of
from lightning_ccf.recommender.network.fields.field_set import FieldSet
from lightning_ccf.recommender.saved.model import SavedRecommender


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A stage's events: the training split, or the split `through` with the history that leads to it.

    `inherited` is a saved model whose items are kept too, and `counts` are as in `Catalogue.of`. It is cheap
    to send: each process reads the catalogue for itself, when it first needs it.
    """

    config: RecommenderConfig
    log: PreparedLog
    fields: FieldSet
    inherited: Location | None
    groups: tuple[ShardGroup, ...]
    through: int = TRAIN
    counts: NDArray[np.int64] | None = None
    targets: int | None = None

    @classmethod
    def of(
        cls,
        config: RecommenderConfig,
        log: PreparedLog,
        fields: FieldSet,
        inherited: Location | None,
        through: int = TRAIN,
    ) -> "TrainingData":
        width = config.backbone.filled().max_history
        if through == TRAIN:
            return cls(
                config,
                log,
                fields,
                inherited,
                shard_groups_of(map(log.train_lengths, range(log.shards)), width),
            )
        counts = np.zeros((2, log.manifest["items"]), np.int64)
        targets = []

        def lengths(shard: int) -> NDArray[np.int64]:
            users = log.sequences(shard).learned(through)
            counts[:] += [
                np.bincount(items, minlength=counts.shape[1])
                for items in (users.items, users.items[users.liked])
            ]
            kept = np.diff(_leading_to(users, through, width).offsets)
            targets.append(int(np.maximum(kept - 1, 0).sum()))
            return kept

        groups = shard_groups_of(map(lengths, range(log.shards)), width)
        return cls(config, log, fields, inherited, groups, through, counts, sum(targets))

    @property
    def backbone(self) -> BackboneConfig:
        return self.config.backbone.filled()

    @cached_property
    def catalogue(self) -> Catalogue:
        inherited = SavedRecommender.open(self.inherited).catalogue if self.inherited else None
        return Catalogue.of(self.log, inherited, self.counts)

    @cached_property
    def indexed(self) -> IndexedLog:
        return IndexedLog(self.log, self.catalogue)

    def sequences(self, shard: int) -> Sequences:
        """One shard's events, with their fields."""
        # The log numbers its items as the training split's catalogue does.
        users = self.log.sequences(shard) if self.through == TRAIN else self.indexed.sequences(shard)
        users = self.fields.added_to(users.learned(self.through))
        return users if self.through == TRAIN else _leading_to(users, self.through, self.backbone.max_history)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("catalogue", "indexed")}


def _leading_to(users: Sequences, split: int, width: int) -> Sequences:
    """Keep the users who have events in the split, each from `width` events before their first there."""
    owner, new = owners(users), np.flatnonzero(users.split == split)
    first = np.full(len(users), np.iinfo(np.int64).max)
    np.minimum.at(first, owner[new], new)
    return users.only(np.arange(len(owner)) >= first[owner] - width)
