"""Which models are trained, in which order, and from which weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_ccf.artifacts.tensor_file import read_tensors
from lightning_ccf.core.averaging import HORIZON_DIVISOR
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.ranks import Share
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal, StageWeights
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.batching.shard_groups import chunks_in
from lightning_ccf.recommender.batching.sizing import StepSize, sized_step
from lightning_ccf.recommender.batching.source import RecommenderSource
from lightning_ccf.recommender.batching.training_data import TrainingData
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import constraint_class
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.losses.config import LOSSES
from lightning_ccf.recommender.nn.model import RecommenderModel
from lightning_ccf.recommender.nn.warm_start import inherit_weights
from lightning_ccf.recommender.objective import Objective
from lightning_ccf.recommender.plan import Plan

if TYPE_CHECKING:
    from lightning_ccf.recommender.module import RecommenderModule

BASE = "base"
_UNCONSTRAINED = ConstraintConfig(name="none")
_STEPS_MADE_AT_ONCE = 16
_VALIDATION_KEYS = {"candidates", "k", "goal", "exclude_seen", "sample_users"}


@dataclass(frozen=True)
class RecommenderStage:
    name: str
    data: TrainingData
    constraint: ConstraintConfig
    from_base: bool
    plan: Plan

    @property
    def config(self) -> RecommenderConfig:
        return self.data.config

    @property
    def goal(self) -> Goal:
        return Goal(self.plan.goal, "max")

    @property
    def settings(self) -> dict[str, Any]:
        settings, manifest = self.config.results_depend_on(), self.data.log.manifest
        del settings["train"]["extra_stage"]
        return settings | {
            "data": [manifest["fingerprint"], manifest["settings"]],
            "constraint": self.constraint.model_dump(),
            "evaluation": self.config.evaluation.model_dump(include=_VALIDATION_KEYS),
            "from_base": self.from_base,
        }

    @property
    def step_size(self) -> StepSize:
        """It is the same whatever the number of workers that an elastic run has at the moment."""
        train, scaling, catalogue = self.config.train, self.config.scaling, self.data.catalogue
        if train.batch_size:
            return StepSize(train.batch_size, train.learning_rate)
        events = int(catalogue.events.sum())
        likes = np.asarray(catalogue.table["likes"]).sum()
        share = 1.0 if LOSSES.load(self.plan.loss).learns_from_dislikes else likes / events
        chunks = sum(chunks_in(self.data.groups))
        # A user's first event is no target.
        targets = share * max(events - self.data.log.users, chunks)
        device = "cuda" if scaling.use_gpu else "cpu"
        return sized_step(targets, chunks, scaling.max_workers, device, train.learning_rate)

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        from lightning_ccf.recommender.module import RecommenderModule

        # A second stage's average starts out as if it covered one epoch of the base model.
        size = self.step_size
        epoch = sum(chunks_in(self.data.groups)) // size.chunks + 1
        steps_before = HORIZON_DIVISOR * epoch if self.from_base else 0
        objective = Objective.of(self.data, self.plan, self.constraint)
        return RecommenderModule(
            self._first_model(earlier), objective, self.config, self.plan, size, steps_before
        )

    def feed(self, earlier: StageWeights) -> RecommenderSource:
        kind = constraint_class(self.constraint)
        base = partial(self._frozen, earlier[BASE]) if kind and kind.reads_base(self.constraint) else None
        return RecommenderSource(self.data, self.constraint, self.plan, base, self._least_rows_per_fetch)

    @property
    def _least_rows_per_fetch(self) -> int:
        """Large sized steps are made several at a time, so that their chunks can be sorted by length."""
        workers = self.config.scaling.max_workers
        return 0 if self.config.train.batch_size else _STEPS_MADE_AT_ONCE * self.step_size.chunks // workers

    def _first_model(self, earlier: StageWeights) -> RecommenderModel:
        config, catalogue, features = self.config, self.data.catalogue, self.data.log.item_features()
        width = 0 if features is None else features.shape[1]
        share = Share.of_this_rank() if self.plan.shard_items else None
        model = RecommenderModel(
            config.backbone, len(catalogue), width, self.plan.sparse_items, self.plan.fields, share
        )
        if self.from_base:
            model.load_whole(read_tensors(earlier[BASE], mapped=True)[0])
            return model
        # A ranking loss would spend its first epochs learning just this.
        biases = catalogue.log_popularity
        if LOSSES.load(self.plan.loss).learns_from_dislikes:
            biases = np.zeros_like(biases)
        model.initialise(catalogue.trained, biases, features)
        if config.train.warm_start:
            inherit_weights(model, catalogue, config)
        return model

    def _frozen(self, weights: Location) -> RecommenderModel:
        # Mapped, so that all processes of a node that select edits share one copy.
        tensors, _ = read_tensors(weights, mapped=True)
        return RecommenderModel.from_weights(self.config.backbone, tensors, self.plan.fields)


def stages_of(config: RecommenderConfig, log: PreparedLog) -> list[RecommenderStage]:
    plan = Plan.of(config, log)
    data = TrainingData.of(config, log, plan.fields)
    if not any(chunks_in(data.groups)):
        raise InputError(
            "No user has two training events, so there is no history to learn from. "
            "Check data.user and data.split."
        )
    constraint, base = config.constraint, RecommenderStage(BASE, data, _UNCONSTRAINED, False, plan)
    kind = constraint_class(constraint)
    if kind is None:
        continued = RecommenderStage("continued", data, _UNCONSTRAINED, True, plan)
        return [base, continued] if config.train.extra_stage else [base]
    from_base = kind.starts_from_base(constraint)
    if from_base and not constraint.has_force and not config.train.extra_stage:
        # At weight 0 the second stage would only be more training, and weight 0 is to equal no constraint.
        return [base]
    constrained = RecommenderStage("constrained", data, constraint, from_base, plan)
    return [base, constrained] if from_base or kind.reads_base(constraint) else [constrained]


def chosen_stage(stages: list[RecommenderStage], weights: Mapping[str, Location]) -> RecommenderStage:
    """Of the stages that were validated, the one whose weights are kept. `weights` has each one's best."""
    return stages[-1]
