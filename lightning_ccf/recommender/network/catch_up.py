"""Stages that bring a chosen model up to date: a few epochs on newer events, without validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import torch

from lightning_ccf.core.ranks import Share
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal, Schedule, StageWeights
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.shard_groups import chunks_in
from lightning_ccf.recommender.network.batching.source import RecommenderSource
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.building import module_of, source_of
from lightning_ccf.recommender.network.first_weights import follow_popularity, grown_model, share_of_this_rank
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.training.network_gain import adds
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.stages import RecommenderStage, best_scores, chosen_stage
from lightning_ccf.store.tensor_file import read_tensors

if TYPE_CHECKING:
    from lightning_ccf.recommender.network.module import RecommenderModule

# An epoch of `train.catch_up_epochs` is worth so many positions for each new event.
_POSITIONS_PER_EVENT = 8
# The full rate undoes the averaging of the origin's weights, and a tenth of it learns new items too slowly.
_RATE_SHARE = 0.3
# A like of a shown item follows lasting taste, so further epochs only learn the newest rows by heart.
_SHARE_FOR_LIKES = 0.25


class Origin(Protocol):
    """The model that a catch-up goes on from, and the constraint that it was trained under."""

    @property
    def settings(self) -> Any: ...

    @property
    def catalogue(self) -> Catalogue: ...

    def constraint(self, earlier: StageWeights) -> ConstraintConfig: ...

    def trained(self, earlier: StageWeights) -> RecommenderModel: ...

    def is_served(self, earlier: StageWeights) -> bool:
        """False where the network adds nothing to the ranker, and so is not worth catching up."""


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

    def is_served(self, earlier: StageWeights) -> bool:
        return adds(best_scores(self.stages, earlier))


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

    def is_served(self, earlier: StageWeights) -> bool:
        return SavedRecommender.open(self.folder).serves_network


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

    def is_served(self, earlier: StageWeights) -> bool:
        return self.origin.is_served(earlier)

    def is_needed(self, earlier: StageWeights) -> bool:
        return self.has_work and self.is_served(earlier)

    def schedule(self, earlier: StageWeights) -> Schedule:
        """Fewer epochs where new events are few among the histories that lead to them."""
        new = self.data.log.manifest["splits"][SPLIT_NAMES[self.data.through]]["events"]
        share = min(1, _POSITIONS_PER_EVENT * max(1, new) / (self.data.targets or 1))
        share *= _SHARE_FOR_LIKES if LOSSES.load(self.plan.loss).learns_from_dislikes else 1
        return Schedule(math.ceil(self.epochs * share))

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        model = self._first_model(earlier, share_of_this_rank(self.plan))
        return module_of(self.data, self.plan, self.constraint(earlier), model, rate_share=_RATE_SHARE)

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
        return RecommenderModel.from_weights(self.data.backbone, weights, self.plan.fields)


def model_ends(config: RecommenderConfig, log: PreparedLog) -> tuple[int, ...]:
    """The last split that each of a run's models learns. A separate test log is never trained on."""
    if not config.train.catch_up_epochs:
        return (TRAIN,)
    has_test = log.manifest["splits"]["test"]["events"] and not log.randomized_test
    return (TRAIN, VALIDATION, TEST) if has_test else (TRAIN, VALIDATION)


def catch_ups_of(stages: Sequence[RecommenderStage]) -> list[CatchUpStage]:
    """List the stages that catch up to the test's start, and then to the log's end."""
    data, plan = stages[0].data, stages[0].plan
    config, log = data.config, data.log
    later: list[CatchUpStage] = []
    for through in model_ends(config, log)[1:]:
        name = f"with-{SPLIT_NAMES[through]}"
        newer = TrainingData.of(config, log, plan.fields, data.inherited, through)
        later.append(
            CatchUpStage(
                name, newer, plan, later[-1] if later else Chosen(stages), config.train.catch_up_epochs
            )
        )
    return later
