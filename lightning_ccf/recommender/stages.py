"""Which models are trained, in which order, and from which weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.averaging import HORIZON_DIVISOR
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import STAGE_RESULT, Goal, Schedule, StageWeights
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.ccf.auto import CANDIDATES, strongest_within_noise
from lightning_ccf.recommender.ccf.config import AUTO, ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import constraint_class
from lightning_ccf.recommender.config import RecommenderConfig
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
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.config import LEARNED, MIXTURE, NETWORK, RATES
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.training.made import COUNTING, RANKER, Made
from lightning_ccf.recommender.ranking.training.network_gain import ADDED, NetworkGain, adds
from lightning_ccf.recommender.saved.model import SavedRecommender, warm_start_of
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
        learns = learns_to_rank(self.config, self.plan.candidates)
        return settings | {
            "data": [manifest["fingerprint"], manifest["settings"]],
            "constraint": self.constraint.model_dump(),
            "evaluation": self.config.evaluation.what_validation_reads(),
            "ranker": [learns, self.config.ranker.model_dump(exclude={"name", *(() if learns else RATES)})],
            "from_base": self.from_base,
        }

    @property
    def step_size(self) -> StepSize:
        return step_size_of(self.data, self.plan)

    def module(self, earlier: StageWeights) -> "RecommenderModule":
        # A second stage's average starts out as if it covered one epoch of the base model.
        epoch = sum(chunks_in(self.data.groups)) // self.step_size.chunks + 1
        steps_before = HORIZON_DIVISOR * epoch if self.from_base else 0
        first = partial(self._first_model, earlier)
        beside = first if self.name in CANDIDATES else None
        module = module_of(self.data, self.plan, self.constraint, first(), steps_before, beside)
        if COUNTING in earlier and learns_to_rank(self.config, self.plan.candidates) and not beside:
            made, config = Made.among(earlier), self.config.evaluation
            features = Features(made.signals(TRAIN), not config.excludes_seen, self.plan.horizon.by_time)
            module.gain = NetworkGain(features, made.ranker(earlier.get(RANKER)), config, self.plan.horizon)
        return module

    def is_needed(self, earlier: StageWeights) -> bool:
        """`auto` tries no constraint on a network that adds nothing."""
        return self.name not in CANDIDATES or adds(_result(earlier[BASE])["best"])

    def schedule(self, earlier: StageWeights) -> Schedule | None:
        """A candidate of `auto` keeps its last epoch, since its first would be the least constrained."""
        if self.name not in CANDIDATES:
            return None
        return Schedule(CANDIDATES[self.name].epochs(len(_result(earlier[BASE])["curve"])), validated=True)

    def feed(self, earlier: StageWeights) -> RecommenderSource:
        return source_of(self.data, self.plan, self.constraint, partial(self._frozen, earlier, BASE))

    def trained(self, earlier: StageWeights) -> RecommenderModel:
        """The frozen model that this stage ended with."""
        return self._frozen(earlier, self.name)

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
        candidates = CANDIDATES.items() if constraint.has_force else ()
        return [
            base,
            *(
                RecommenderStage(name, data, each.constraint(constraint), True, plan)
                for name, each in candidates
            ),
        ]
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
    if stages[-1].name not in CANDIDATES:
        return stages[-1]
    kept = (
        strongest_within_noise(
            {name: _result(weights[name])["best"] for name in CANDIDATES if name in weights}
        )
        or BASE
    )
    return next(stage for stage in stages if stage.name == kept)


def best_scores(stages: Sequence[RecommenderStage], weights: Mapping[str, Location]) -> dict[str, float]:
    """What the network added to the served lists in validation, as far as that was measured."""
    judged = BASE if stages[-1].name in CANDIDATES else stages[-1].name
    best = _result(weights[judged])["best"]
    return {key: value for key, value in best.items() if key.startswith(f"validation/{ADDED}")}


def learns_to_rank(config: RecommenderConfig, candidates: str) -> bool:
    name = config.ranker.name
    return config.ranker.signals and (
        name in (LEARNED, MIXTURE) or (name != NETWORK and candidates != "rated")
    )


def _result(weights: Location) -> dict[str, Any]:
    return (weights.parent / STAGE_RESULT).read_json()
