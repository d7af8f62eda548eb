"""Which models are trained, in which order, and from which weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_ccf.artifacts.tensor_file import read_tensors
from lightning_ccf.core.averaging import HORIZON_DIVISOR
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.task import Goal, StageWeights
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.config import ConstraintConfig, RecommenderConfig
from lightning_ccf.recommender.model import RecommenderModel
from lightning_ccf.recommender.plan import Plan, candidates_of
from lightning_ccf.recommender.saved import catalogue_for_training
from lightning_ccf.recommender.training.bundles import Bundle, bundles_of, chunks_in
from lightning_ccf.recommender.training.feed import RecommenderFeed
from lightning_ccf.recommender.training.warm_start import inherit_weights

if TYPE_CHECKING:
    from lightning_ccf.recommender.training.module import RecommenderModule

BASE = "base"
_UNCONSTRAINED = ConstraintConfig(name="none")
_VALIDATION_KEYS = {"candidates", "k", "goal", "exclude_seen", "sample_users"}


@dataclass(frozen=True)
class RecommenderStage:
    name: str
    config: RecommenderConfig
    constraint: ConstraintConfig
    from_base: bool
    plan: Plan
    log: PreparedLog
    bundles: tuple[Bundle, ...]

    @property
    def goal(self) -> Goal:
        return Goal(self.plan.goal, "max")

    @property
    def settings(self) -> dict[str, Any]:
        settings = self.config.results_depend_on()
        del settings["train"]["extra_stage"]
        return settings | {
            "data": [self.log.manifest["fingerprint"], self.log.manifest["settings"]],
            "constraint": self.constraint.model_dump(),
            "evaluation": self.config.evaluation.model_dump(include=_VALIDATION_KEYS),
            "from_base": self.from_base,
        }

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        from lightning_ccf.recommender.training.module import RecommenderModule

        config, catalogue = self.config, catalogue_for_training(self.config, self.log)
        features = self.log.item_features()
        width = 0 if features is None else features.shape[1]
        model = RecommenderModel(config.backbone, len(catalogue), width, self.plan.sparse_items)
        if self.from_base:
            model.load_state_dict(read_tensors(earlier[BASE])[0])
        else:
            # A ranking loss would spend its first epochs learning just this.
            biases = (
                np.zeros(len(catalogue), np.float32)
                if self.plan.loss == "pointwise"
                else catalogue.log_popularity
            )
            model.initialise(catalogue.trained, biases, features)
            if config.train.warm_start:
                inherit_weights(model, catalogue, config)
        # A second stage's average starts out as if it covered one epoch of the base model.
        epoch = sum(chunks_in(self.bundles)) // config.train.batch_size + 1
        steps_before = HORIZON_DIVISOR * epoch if self.from_base else 0
        candidates = candidates_of(config, self.log)
        return RecommenderModule(
            model, catalogue, config, self.constraint, self.plan, candidates, steps_before
        )

    def feed(self, earlier: StageWeights) -> RecommenderFeed:
        base = earlier[BASE] if self.constraint.reads_base else None
        return RecommenderFeed(self.config, self.constraint, self.plan, self.log, self.bundles, base)


def stages_of(config: RecommenderConfig, log: PreparedLog) -> list[RecommenderStage]:
    plan, bundles = Plan.of(config, log), bundles_of(log, config.backbone.max_history)
    if not any(chunks_in(bundles)):
        raise InputError(
            "No user has two training events, so there is no history to learn from. "
            "Check data.user and data.split."
        )

    def stage(name: str, constraint: ConstraintConfig, from_base: bool) -> RecommenderStage:
        return RecommenderStage(name, config, constraint, from_base, plan, log, bundles)

    constraint, base = config.constraint, stage(BASE, _UNCONSTRAINED, False)
    if constraint.name == "none":
        return [base, stage("continued", _UNCONSTRAINED, True)] if config.train.extra_stage else [base]
    if constraint.starts_from_base and not constraint.has_force and not config.train.extra_stage:
        # At weight 0 the second stage would only be more training, and weight 0 is to equal no constraint.
        return [base]
    constrained = stage("constrained", constraint, constraint.starts_from_base)
    return [base, constrained] if constraint.starts_from_base or constraint.reads_base else [constrained]
