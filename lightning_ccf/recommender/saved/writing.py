"""Writes a run's saved models: one for each held-out split to score, and one to serve."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import StageWeights
from lightning_ccf.data.log.layout import SPLIT_NAMES, TEST
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.ccf.auto import DO_GAIN, keeps
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.do_expectation import IN_ONE_PASS
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.catch_up import CatchUpStage, Chosen
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.kinds import AnyRanker, ranker_class
from lightning_ccf.recommender.ranking.like_ranker import TERMS, LikeRanker
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.training.finishing import (
    add_randomized_rows,
    fit_weights,
    fitted_trees,
    keep_level,
)
from lightning_ccf.recommender.ranking.training.groundwork import Counting
from lightning_ccf.recommender.ranking.training.made import Made
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.saved.item_ratings import with_rating_sums
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.saved.served_check import check_served
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.stages import RecommenderStage, best_scores, tried_by_auto

Parts = dict[str, dict[str, Tensor]]
Network = RecommenderModel | SavedRecommender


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
    writer.network_gain, writer.tried = best_scores(stages, weights), tried_by_auto(stages, weights)
    if counting and counting.learns and signals:
        ranker = Made.among(weights).ranker(weights.get(counting.stages[0].name))
        writer.fitted = writer.scorer(ranker, model, signals)
        fit_weights(writer.fitted, data, writer.plan)
    before, scored = {}, None
    for stage in later:
        split = SPLIT_NAMES[stage.data.through]
        before[split] = f"before-{split}"
        # Baselines are reported on one split only.
        scored = writer.write(out / before[split], {}, data, model, signals, with_trees=stage is later[-1])
        scored.publish()
        if stage.data.through == TEST and data.log.randomized:
            writer.go_on_from(scored, data.log)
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
    writer.tried, writer.kept = old.tried_by_auto, old if counting and counting.keeps_ranker else None
    if old.learned:
        writer.network_gain = old.learned["network_gain"]
    if old.learned and (writer.kept is None or "blend" in old.learned):
        writer.go_on_from(old, stage.data.log)
    # A network that is not served learns nothing, so it is neither built nor stored again.
    model: Network = stage.trained(weights) if old.serves_network else old
    before = {"validation": "before-test", "test": "before-test"}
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
    tried: Mapping[str, float] = field(default_factory=dict)
    # The scorer whose ranker's blend the saved ones take.
    fitted: TwoStages | None = None
    # The earlier model whose ranker and trees an update keeps.
    kept: SavedRecommender | None = None

    def __post_init__(self) -> None:
        self._trees: dict[int, dict[str, Tensor]] = {}

    def go_on_from(self, scored: SavedRecommender, log: PreparedLog) -> None:
        """Once a model has been kept to be tested, the test's randomized rows serve the later ones' blend."""
        self.fitted = Rankers.of(scored, scored.config).learned
        if self.fitted is not None:
            add_randomized_rows(self.fitted, log, TEST, self.plan.horizon)

    def scorer(self, ranker: AnyRanker, model: Network, signals: Signals) -> TwoStages:
        assert self.counting is not None
        do, network = IN_ONE_PASS if keeps(self.tried, DO_GAIN) else None, None
        if self.serves_network and isinstance(model, RecommenderModel):
            network = ModelScorer(model, signals.catalogue, do)
        return TwoStages(self.counting.features(signals), ranker, network)

    def signals(self, data: TrainingData, model: Network) -> Signals | None:
        """The signals that go with the network `model`, in which new items get their look-alikes' rows."""
        if self.counting is None:
            return None
        signals = Made.among(self.weights).signals(data.through)
        assert signals.catalogue.ids.equals(data.catalogue.ids)
        look_alikes = LookAlikes.find(signals.attributes, data.catalogue.trained, data.indexed.featured)
        if look_alikes and isinstance(model, RecommenderModel):
            look_alikes.lend_rows(model)
        return replace(signals, look_alikes=look_alikes)

    def write(
        self,
        folder: Location,
        before: Mapping[str, str],
        data: TrainingData,
        model: Network,
        signals: Signals | None,
        with_trees: bool,
        served: bool = False,
    ) -> SavedRecommender:
        attributes = data.log.item_attributes() if served else None
        if attributes is not None:
            rows = data.indexed.spread(np.arange(1, len(attributes) + 1))
            attributes = attributes.remove_column(0).take(np.ma.masked_equal(rows, 0) - 1)
        learned, ranker = self._learned(data, model, signals, with_trees)
        about = {
            "config": data.config.plain(),
            "loss": self.plan.loss,
            "fields": self.plan.fields.described,
            "constraint": self.constraint.model_dump(mode="json"),
            "rankers": Made.among(self.weights).summary["baselines"] if self.counting else {},
            "learned": learned,
            "auto": self.tried,
            "before": before,
            "through": data.through,
            "times": data.log.manifest["times"],
        }
        items = with_rating_sums(data.catalogue, data.log, data.through)
        return SavedRecommender.write(folder, about, model, items, signals, attributes, ranker)

    def _learned(
        self, data: TrainingData, model: Network, signals: Signals | None, with_trees: bool
    ) -> tuple[dict[str, Any] | None, dict[str, Tensor]]:
        """The ranker's entry in the manifest, and its tensors."""
        if self.counting is None or not self.counting.learns:
            return None, {}
        ranker, parts, about = self._kept(self.kept, data) if self.kept else self._trained(data, with_trees)
        if self.fitted is not None and signals is not None:
            assert isinstance(self.fitted.ranker, AnyRanker)
            ranker.inherit(self.fitted.ranker.state_dict())
            if isinstance(ranker, LikeRanker) and ranker.randomized.any():
                keep_level(self.scorer(ranker, model, signals), self.fitted, data.log, data.through)
        parts["ranker"] = ranker.state_dict()
        if isinstance(ranker, LikeRanker):
            about["blend"] = dict(zip(TERMS, ranker.blend.tolist(), strict=True))
            about["randomized"] = ranker.randomized.tolist()
        return about, {
            f"{part}/{name}": each for part, named in parts.items() for name, each in named.items()
        }

    def _kept(self, old: SavedRecommender, data: TrainingData) -> tuple[AnyRanker, Parts, dict[str, Any]]:
        assert old.learned is not None
        names, splits = Made.among(self.weights).names, data.log.manifest["splits"]
        ranker = ranker_class(names).from_weights(names, old.ranker_weights("ranker"))
        return (
            ranker,
            {"trees": old.ranker_weights("trees")},
            {"events": splits["train"]["events"], **old.learned},
        )

    def _trained(self, data: TrainingData, with_trees: bool) -> tuple[AnyRanker, Parts, dict[str, Any]]:
        assert self.counting is not None
        made, horizon = Made.among(self.weights), self.counting.horizon
        stage = [each for each in self.counting.stages if each.through <= data.through][-1]
        is_trained, parts = stage.name in self.weights, {}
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
            "events": data.log.manifest["rows"],
            "is_trained": is_trained,
            "serves_network": self.serves_network,
            "network_gain": self.network_gain,
        }
        return made.ranker(self.weights.get(stage.name)), parts, about
