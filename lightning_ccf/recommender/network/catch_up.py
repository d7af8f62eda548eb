"""Stages that bring a chosen model up to date: a few epochs on newer events, without validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import torch

from lightning_ccf.core.ranks import Share
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal, Schedule, StageWeights
from lightning_ccf.data.log.prepared import TEST, VALIDATION
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.network.batching.shard_groups import chunks_in
from lightning_ccf.recommender.network.batching.source import RecommenderSource
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.building import module_of, source_of
from lightning_ccf.recommender.network.first_weights import follow_popularity, grown_model, share_of_this_rank
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.stages import RecommenderStage, chosen_stage
from lightning_ccf.store.tensor_file import read_tensors

if TYPE_CHECKING:
    from lightning_ccf.recommender.network.module import RecommenderModule


class Origin(Protocol):
    """The model that a catch-up goes on from, and the constraint that it was trained under."""

    @property
    def settings(self) -> Any: ...

    @property
    def catalogue(self) -> Catalogue: ...

    def constraint(self, earlier: StageWeights) -> ConstraintConfig: ...

    def trained(self, earlier: StageWeights) -> RecommenderModel: ...


@dataclass(frozen=True)
class Chosen:
    """The origin that is the model which validation chose among these stages."""

    stages: Sequence[RecommenderStage]

    @property
    def settings(self) -> Any:
        return [stage.settings for stage in self.stages]

    @property
    def catalogue(self) -> Catalogue:
        return self.stages[0].data.catalogue

    def constraint(self, earlier: StageWeights) -> ConstraintConfig:
        return chosen_stage(self.stages, earlier).constraint

    def trained(self, earlier: StageWeights) -> RecommenderModel:
        return chosen_stage(self.stages, earlier).trained(earlier)


@dataclass(frozen=True)
class Served:
    """The origin that is the saved model of an earlier run."""

    folder: Location

    @property
    def settings(self) -> Any:
        return SavedRecommender.open(self.folder).fingerprint

    @property
    def catalogue(self) -> Catalogue:
        return SavedRecommender.open(self.folder).catalogue

    def constraint(self, earlier: StageWeights) -> ConstraintConfig:
        return SavedRecommender.open(self.folder).constraint

    def trained(self, earlier: StageWeights) -> RecommenderModel:
        saved = SavedRecommender.open(self.folder)
        return saved.model(saved.config.backbone)


@dataclass(frozen=True)
class CatchUpStage:
    """A stage that trains its `origin` further, and keeps its last epoch. It can be the next one's origin."""

    name: str
    data: TrainingData
    plan: Plan
    origin: Origin
    epochs: int

    @property
    def goal(self) -> Goal:
        return Goal(self.plan.goal, "max")

    @property
    def settings(self) -> dict[str, Any]:
        return {"origin": self.origin.settings, "through": self.data.through, "epochs": self.epochs}

    @property
    def catalogue(self) -> Catalogue:
        return self.data.catalogue

    @property
    def has_work(self) -> bool:
        """Whether each worker gets a chunk. If not, only the catalogue and the counts are updated."""
        return sum(chunks_in(self.data.groups)) >= self.data.config.scaling.max_workers

    def constraint(self, earlier: StageWeights) -> ConstraintConfig:
        return self.origin.constraint(earlier)

    def schedule(self, earlier: StageWeights) -> Schedule:
        return Schedule(self.epochs)

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        model = self._first_model(earlier, share_of_this_rank(self.plan))
        return module_of(self.data, self.plan, self.constraint(earlier), model)

    def feed(self, earlier: StageWeights) -> RecommenderSource:
        return source_of(self.data, self.plan, self.constraint(earlier), partial(self._frozen_first, earlier))

    def trained(self, earlier: StageWeights) -> RecommenderModel:
        if self.name not in earlier:
            return self._frozen_first(earlier)
        return self._frozen(read_tensors(earlier[self.name], mapped=True)[0])

    def _first_model(self, earlier: StageWeights, share: Share | None) -> RecommenderModel:
        old, same_attributes = self.origin.catalogue, not isinstance(self.origin, Served)
        # The process that selects edits builds this model too, and must draw the same new rows.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(self.data.config.seed, "weights", self.name))
            model = grown_model(
                self.data, self.plan, self.origin.trained(earlier), old, same_attributes, share
            )
        follow_popularity(model, self.catalogue, old, self.plan)
        return model

    def _frozen_first(self, earlier: StageWeights) -> RecommenderModel:
        return self._frozen(self._first_model(earlier, None).state_dict())

    def _frozen(self, weights: dict[str, torch.Tensor]) -> RecommenderModel:
        return RecommenderModel.from_weights(self.data.config.backbone, weights, self.plan.fields)


def catch_ups_of(stages: Sequence[RecommenderStage]) -> list[CatchUpStage]:
    """List the stages that catch up to the test's start, and then to the log's end.

    A separate test log is never trained on.
    """
    data, plan = stages[0].data, stages[0].plan
    config, log = data.config, data.log
    names = {VALIDATION: "with-validation"}
    if log.manifest["splits"]["test"]["events"] and not log.randomized_test:
        names[TEST] = "with-test"
    later: list[CatchUpStage] = []
    for through, name in names.items() if config.train.catch_up_epochs else ():
        newer = TrainingData.of(config, log, plan.fields, data.inherited, through)
        later.append(
            CatchUpStage(
                name, newer, plan, later[-1] if later else Chosen(stages), config.train.catch_up_epochs
            )
        )
    return later
