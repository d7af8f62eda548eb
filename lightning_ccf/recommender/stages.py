"""Which models are trained, in which order, and from which weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from lightning_ccf.core.averaging import HORIZON_DIVISOR
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import STAGE_RESULT, Goal, Schedule, StageWeights
from lightning_ccf.data.log.prepared import TRAIN, VALIDATION, PreparedLog
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.recommender.ccf.config import AUTO, ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import constraint_class
from lightning_ccf.recommender.ccf.do_expectation import IN_ONE_PASS, DoExpectation
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.horizon import LEAST_RANDOMIZED
from lightning_ccf.recommender.network.batching.shard_groups import chunks_in
from lightning_ccf.recommender.network.batching.sizing import StepSize
from lightning_ccf.recommender.network.batching.source import RecommenderSource
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.building import module_of, source_of, step_size_of
from lightning_ccf.recommender.network.first_weights import (
    blank_model,
    grown_model,
    new_model,
    share_of_this_rank,
)
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan, candidates_of
from lightning_ccf.recommender.ranking.config import NETWORK, RATES
from lightning_ccf.recommender.ranking.kinds import features_for
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.ranking.training.like_gain import LikeGain
from lightning_ccf.recommender.ranking.training.list_gain import ListGain
from lightning_ccf.recommender.ranking.training.made import COUNTING, RANKER, Made
from lightning_ccf.recommender.ranking.training.network_gain import (
    ADDED,
    ADDED_ERROR,
    SURPLUS,
    NetworkGain,
    adds,
)
from lightning_ccf.recommender.ranking.training.own_gain import OwnGain
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.saved.model import SavedRecommender, warm_start_of
from lightning_ccf.store.migrations.retired import tried_its_constraints
from lightning_ccf.store.tensor_file import read_tensors

if TYPE_CHECKING:
    from lightning_ccf.recommender.network.module import RecommenderModule

BASE = "base"
_UNCONSTRAINED = ConstraintConfig(name="none")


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
        del settings["train"]["extra_stage"], settings["train"]["catch_up_epochs"], settings["ranker"]
        learns = learns_to_rank(self.config)
        return settings | {
            "data": [manifest["fingerprint"], manifest["settings"]],
            "constraint": self.constraint.model_dump(),
            "evaluation": self.config.evaluation.what_validation_reads(),
            "ranker": [learns, self.config.ranker.model_dump(exclude={"name", *(() if learns else RATES)})],
            "from_base": self.from_base,
            "tries_do": self._tries_do,
        }

    @property
    def step_size(self) -> StepSize:
        return step_size_of(self.data, self.plan)

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        # A second stage's average starts out as if it covered one epoch of the base model.
        epoch = sum(chunks_in(self.data.groups)) // self.step_size.chunks + 1
        steps_before = HORIZON_DIVISOR * epoch if self.from_base else 0
        is_candidate = self.name == auto.CANDIDATE
        model, rate_share = self._first_model(earlier), auto.RATE_SHARE if is_candidate else 1.0
        module = module_of(self.data, self.plan, self.constraint, model, steps_before, rate_share)
        module.gain, module.tries_do = self._gain(earlier), self._tries_do
        if is_candidate:
            module.base = partial(self._base_as_served, earlier)
        return module

    def is_needed(self, earlier: StageWeights) -> bool:
        """`auto` tries no constraint on a network that adds nothing."""
        if self.name != auto.CANDIDATE:
            return True
        return adds(_result(earlier[BASE])["best"]) and not tried_its_constraints(earlier[BASE].parent.parent)

    def schedule(self, earlier: StageWeights) -> Schedule | None:
        """The candidate of `auto` keeps its last epoch, since its first would be the least constrained."""
        if self.name != auto.CANDIDATE:
            return None
        return Schedule(max(1, round(_candidate_epochs(earlier))), validated=True)

    def feed(self, earlier: StageWeights) -> RecommenderSource:
        source = source_of(self.data, self.plan, self.constraint, partial(self._frozen, earlier, BASE))
        return (
            replace(source, share=min(1, _candidate_epochs(earlier)))
            if self.name == auto.CANDIDATE
            else source
        )

    def trained(self, earlier: StageWeights) -> RecommenderModel:
        """The frozen model that this stage ended with."""
        return self._frozen(earlier, self.name)

    @property
    def _tries_do(self) -> bool:
        """A log without times has no earlier histories, and a user's own `do_alpha` leaves no choice."""
        is_open = self.config.constraint.name == AUTO and self.config.evaluation.do_alpha is None
        return is_open and self.config.constraint.has_force and self.data.log.has_time

    def _gain(self, earlier: StageWeights) -> NetworkGain | None:
        config, horizon = self.config.evaluation, self.plan.horizon
        if COUNTING not in earlier or not learns_to_rank(self.config):
            return OwnGain(config, self.plan.goal) if self._tries_do or self.name == auto.CANDIDATE else None
        made = Made.among(earlier)
        features = features_for(made.signals(TRAIN), not config.excludes_seen, horizon.by_time)
        if isinstance(ranker := made.ranker(earlier.get(RANKER)), Ranker):
            return ListGain(features, ranker, config, horizon)
        is_logit = LOSSES.load(self.plan.loss).learns_from_dislikes
        return LikeGain(TwoStages(features, ranker), is_logit, VALIDATION in horizon.randomized)

    def _base_as_served(self, earlier: StageWeights) -> tuple[RecommenderModel, DoExpectation | None]:
        with torch.random.fork_rng(devices=[]):
            model = self._first_model(earlier)
        return model, IN_ONE_PASS if auto.keeps(_result(earlier[BASE])["best"], auto.DO_GAIN) else None

    def _first_model(self, earlier: StageWeights) -> RecommenderModel:
        if self.from_base:
            model = blank_model(self.data, self.plan, share_of_this_rank(self.plan))
            model.load_whole(read_tensors(earlier[BASE], mapped=True)[0])
            return model
        if self.data.inherited is None:
            return new_model(self.data, self.plan, share_of_this_rank(self.plan))
        old = SavedRecommender.open(self.data.inherited)
        return grown_model(
            self.data,
            self.plan,
            old.model(self.config.backbone),
            old.catalogue,
            False,
            share_of_this_rank(self.plan),
        )

    def _frozen(self, earlier: StageWeights, name: str) -> RecommenderModel:
        # Mapped, so that all processes of a node that select edits share one copy.
        tensors, _ = read_tensors(earlier[name], mapped=True)
        return RecommenderModel.from_weights(self.data.backbone, tensors, self.plan.fields)


def stages_of(config: RecommenderConfig, log: PreparedLog) -> list[RecommenderStage]:
    plan = Plan.of(config, log)
    data = TrainingData.of(
        config, log, plan.fields, warm_start_of(config).folder if config.train.warm_start else None
    )
    if not any(chunks_in(data.groups)):
        raise InputError(
            "No user has two training events, so there is no history to learn from. "
            "Check data.user and data.split."
        )
    constraint, base = config.constraint, RecommenderStage(BASE, data, _UNCONSTRAINED, False, plan)
    if constraint.name == AUTO:
        candidate = RecommenderStage(auto.CANDIDATE, data, auto.candidate_constraint(constraint), True, plan)
        return [base, candidate] if constraint.has_force else [base]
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


def chosen_stage(stages: Sequence[RecommenderStage], weights: Mapping[str, Location]) -> RecommenderStage:
    """Of the stages that were validated, the one whose weights are kept. `weights` has each one's best."""
    if stages[-1].name != auto.CANDIDATE:
        return stages[-1]
    return stages[-1 if auto.keeps(tried_by_auto(stages, weights), auto.CONSTRAINT_GAIN) else 0]


def best_scores(stages: Sequence[RecommenderStage], weights: Mapping[str, Location]) -> dict[str, float]:
    """What the network added to the served lists in validation, as far as that was measured."""
    return _among(_result(weights[chosen_stage(stages, weights).name])["best"], (ADDED, ADDED_ERROR, SURPLUS))


def tried_by_auto(stages: Sequence[RecommenderStage], weights: Mapping[str, Location]) -> dict[str, float]:
    """The validation gains of the constraint, and of the do-expectation on the network that is kept."""
    best = {stage.name: _result(weights[stage.name])["best"] for stage in stages if stage.name in weights}
    of_constraint = _among(best.get(auto.CANDIDATE, {}), auto.CONSTRAINT_GAIN)
    kept = auto.CANDIDATE if auto.keeps(of_constraint, auto.CONSTRAINT_GAIN) else BASE
    return of_constraint | _among(best.get(kept, {}), auto.DO_GAIN)


def learns_to_rank(config: RecommenderConfig) -> bool:
    return config.ranker.signals and config.ranker.name != NETWORK


def check_randomized(config: RecommenderConfig, log: PreparedLog) -> None:
    """Refuse too few randomized rows, and say so where they cannot calibrate the scores."""
    assert log.randomized is not None
    if candidates_of(config, log) != "rated" or not learns_to_rank(config):
        cause = (
            "this config has none" if log.has_dislikes else "the training rows have no dislike to train it"
        )
        say(
            f"Warning: randomized rows calibrate the ranker of likes, and {cause}.",
            once=f"randomized rows of {log.location}",
        )
    elif min(counts := log.randomized[VALIDATION]) < LEAST_RANDOMIZED:
        raise InputError(
            f"data.randomized marks {sum(map(sum, log.randomized)):,} rows, which are too few. Those before "
            f"the test hold {counts[1]:,} likes and {counts[0]:,} others, and {LEAST_RANDOMIZED} of each are "
            "needed. Explore for longer, or leave data.randomized out."
        )


def _candidate_epochs(earlier: StageWeights) -> float:
    return auto.EPOCH_SHARE * len(_result(earlier[BASE])["curve"])


def _among(row: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    return {key: value for key, value in row.items() if key.removeprefix("validation/") in names}


def _result(weights: Location) -> dict[str, Any]:
    return (weights.parent / STAGE_RESULT).read_json()
