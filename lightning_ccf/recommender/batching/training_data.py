"""The events that a stage trains on, and the items that its model has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning_ccf.data.log.prepared import TRAIN, PreparedLog, Sequences
from lightning_ccf.recommender.batching.shard_groups import ShardGroup, shard_groups_of
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.fields.field_set import FieldSet
from lightning_ccf.recommender.saved import catalogue_for_training


@dataclass(frozen=True)
class TrainingData:
    """It is cheap to send: each process reads the catalogue for itself, when it first needs it."""

    config: RecommenderConfig
    log: PreparedLog
    fields: FieldSet
    groups: tuple[ShardGroup, ...]

    @classmethod
    def of(cls, config: RecommenderConfig, log: PreparedLog, fields: FieldSet) -> "TrainingData":
        lengths = map(log.train_lengths, range(log.shards))
        return cls(config, log, fields, shard_groups_of(lengths, config.backbone.max_history))

    @cached_property
    def catalogue(self) -> Catalogue:
        return catalogue_for_training(self.config, self.log)

    @cached_property
    def indexed(self) -> IndexedLog:
        return IndexedLog(self.log, self.catalogue)

    def sequences(self, shard: int) -> Sequences:
        """One shard's training events, with their fields."""
        users = self.log.sequences(shard)
        return self.fields.added_to(users.only(users.split == TRAIN))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("catalogue", "indexed")}
