"""Writes a run's saved models: one for each held-out split to score, and one to serve."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import StageWeights
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.catch_up import CatchUpStage, Chosen
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.training.finishing import fitted_blend, fitted_trees
from lightning_ccf.recommender.ranking.training.groundwork import Counting
from lightning_ccf.recommender.ranking.training.made import Made
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.saved.item_ratings import with_rating_sums
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.saved.served_check import check_served
from lightning_ccf.recommender.signals.choosing import Validation
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.stages import RecommenderStage, best_scores


def save_run(
    counting: Counting | None,
    stages: Sequence[RecommenderStage],
    later: Sequence[CatchUpStage],
    is_trial: bool,
    weights: StageWeights,
    out: Location,
) -> None:
    """Save a run's models. Every choice is made with the validated one; `later` ones only add events."""
    chosen, data = Chosen(stages), stages[0].data
    writer = _Writer(counting, weights, stages[0].plan, chosen.constraint(weights), chosen.is_served(weights))
    model = chosen.trained(weights)
    signals = writer.signals(data, model)
    writer.network_gain = best_scores(stages, weights)
    if counting and counting.learns and signals and writer.serves_network:
        ranker = Made.among(weights).ranker(weights.get(counting.stages[0].name))
        scorer = TwoStages(counting.features(signals), ranker, ModelScorer(model, data.catalogue))
        validation = Validation.of(data.indexed, "catalogue", data.config.evaluation, counting.horizon)
        writer.blend = fitted_blend(scorer, ranker, validation)
    before, scored = {}, None
    for stage in later:
        split = SPLIT_NAMES[stage.data.through]
        before[split] = f"before-{split}"
        # Baselines are reported on one split only.
        scored = writer.write(out / before[split], {}, data, model, signals, with_trees=stage is later[-1])
        scored.publish()
        data, model = stage.data, stage.trained(weights)
        signals = writer.signals(data, model)
    _publish(writer.write(out, before, data, model, signals, not is_trial, served=True), scored, data)


def save_update(
    counting: Counting | None,
    old: SavedRecommender,
    stage: CatchUpStage,
    weights: StageWeights,
    out: Location,
) -> None:
    """Save an updated model. The `old` one is kept beside it, to be scored on the events new to it."""
    old.copy_to(out / "before-test")
    writer = _Writer(counting, weights, stage.plan, old.constraint, old.serves_network)
    if old.learned:
        writer.blend, writer.network_gain = old.ranker_weights("ranker")["blend"], old.learned["network_gain"]
    model, before = stage.trained(weights), {"validation": "before-test", "test": "before-test"}
    signals = writer.signals(stage.data, model)
    _publish(writer.write(out, before, stage.data, model, signals, True, served=True), old, stage.data)


def _publish(served: SavedRecommender, scored: SavedRecommender | None, data: TrainingData) -> None:
    if scored is not None and data.config.evaluation.check_served:
        check_served(scored, served, data.log, data.through)
    served.publish()


@dataclass
class _Writer:
    """What a run's models share."""

    counting: Counting | None
    weights: StageWeights
    plan: Plan
    constraint: ConstraintConfig
    serves_network: bool
    network_gain: Mapping[str, float] | None = None
    blend: Tensor | None = None

    def __post_init__(self) -> None:
        self._trees: dict[int, dict[str, Tensor]] = {}

    def signals(self, data: TrainingData, model: RecommenderModel) -> Signals | None:
        """The signals that go with the network `model`, in which new items get their look-alikes' rows."""
        if self.counting is None:
            return None
        signals = Made.among(self.weights).signals(data.through)
        assert signals.catalogue.ids.equals(data.catalogue.ids)
        if look_alikes := LookAlikes.find(signals.attributes, data.catalogue.trained, data.indexed.featured):
            look_alikes.lend_rows(model)
        return replace(signals, look_alikes=look_alikes)

    def write(
        self,
        folder: Location,
        before: Mapping[str, str],
        data: TrainingData,
        model: RecommenderModel,
        signals: Signals | None,
        with_trees: bool,
        served: bool = False,
    ) -> SavedRecommender:
        attributes = data.log.item_attributes() if served else None
        if attributes is not None:
            rows = data.indexed.spread(np.arange(1, len(attributes) + 1))
            attributes = attributes.remove_column(0).take(np.ma.masked_equal(rows, 0) - 1)
        learned, ranker = self._learned(data, with_trees)
        about = {
            "config": data.config.plain(),
            "loss": self.plan.loss,
            "fields": self.plan.fields.described,
            "constraint": self.constraint.model_dump(mode="json"),
            "rankers": Made.among(self.weights).summary["baselines"] if self.counting else {},
            "learned": learned,
            "before": before,
            "through": data.through,
            "times": data.log.manifest["times"],
        }
        items = with_rating_sums(data.catalogue, data.log, data.through)
        return SavedRecommender.write(folder, about, model, items, signals, attributes, ranker)

    def _learned(
        self, data: TrainingData, with_trees: bool
    ) -> tuple[dict[str, Any] | None, dict[str, Tensor]]:
        """The ranker's entry in the manifest, and its tensors."""
        if self.counting is None or not self.counting.learns:
            return None, {}
        made, horizon = Made.among(self.weights), self.counting.horizon
        stage = [each for each in self.counting.stages if each.through <= data.through][-1]
        ranker, is_trained = made.ranker(self.weights.get(stage.name)), stage.name in self.weights
        if self.blend is not None:
            # An update may begin or cease to rank users' own items, whose term is the last.
            ranker.blend[: len(self.blend)] = self.blend[: len(ranker.blend)]
        parts = {"ranker": ranker.state_dict()}
        if with_trees and is_trained:
            if stage.through not in self._trees:
                self._trees[stage.through] = vars(fitted_trees(made, stage.through, data.config.seed))
            parts["trees"] = self._trees[stage.through]
        about = {
            "features": asdict(made.names),
            "repeats": not data.config.evaluation.excludes_seen,
            "split": horizon.split,
            "window": horizon.window,
            "cut_offs": made.summary["cut_offs"],
            "lists": sum(made.lists(stage.through)),
            "is_trained": is_trained,
            "serves_network": self.serves_network,
            "network_gain": self.network_gain,
        }
        return about, {
            f"{part}/{name}": each for part, named in parts.items() for name, each in named.items()
        }
