"""Writes a run's saved models: one for each held-out split to score, and one to serve."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, StageWeights
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.catch_up import CatchUpStage, Chosen
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.saved.item_ratings import with_rating_sums
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.saved.served_check import check_served
from lightning_ccf.recommender.signals.choosing import Validation, choose_baselines
from lightning_ccf.recommender.signals.config import MIXTURE
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.mixture import fit_mixture
from lightning_ccf.recommender.signals.neighbours import Ease, ItemKnn, sampled_likes
from lightning_ccf.recommender.signals.repeats import Repeats
from lightning_ccf.recommender.signals.segments import Segments
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import UserSignal
from lightning_ccf.recommender.signals.trend import Trend, half_lives_of
from lightning_ccf.recommender.signals.weighted import Weights
from lightning_ccf.recommender.stages import RecommenderStage


def save_run(
    stages: Sequence[RecommenderStage],
    later: Sequence[CatchUpStage],
    weights: StageWeights,
    out: Location,
    engine: Engine,
) -> None:
    """Save a run's models. Every choice is made with the validated one; `later` ones only add events."""
    chosen, data, plan = Chosen(stages), stages[0].data, stages[0].plan
    model = chosen.trained(weights)
    signals, rankers = (
        _chosen_signals(data, plan, model, engine) if data.config.ranker.signals else (None, {})
    )
    about = _about(data, plan, chosen.constraint(weights), rankers)
    before, scored = {}, None
    for stage in later:
        split = SPLIT_NAMES[stage.data.through]
        before[split] = f"before-{split}"
        scored = _write(out / before[split], about | {"before": {}}, data, model, signals, engine)
        scored.publish()
        data, model = stage.data, stage.trained(weights)
        signals = signals and _brought_up(signals, data, model, engine)
    _publish(_write(out, about | {"before": before}, data, model, signals, engine, served=True), scored, data)


def save_update(
    old: SavedRecommender,
    stages: Sequence[CatchUpStage],
    weights: StageWeights,
    out: Location,
    engine: Engine,
) -> None:
    """Save an updated model. The `old` one is kept beside it, to be scored on the events new to it."""
    old.copy_to(out / "before-test")
    signals = old.signals if "signals" in old.manifest else None
    for stage in stages:
        model = stage.trained(weights)
        signals = signals and _brought_up(signals, stage.data, model, engine)
    about = _about(stage.data, stage.plan, old.constraint, old.manifest["rankers"])
    before = {"validation": "before-test", "test": "before-test"}
    served = _write(out, about | {"before": before}, stage.data, model, signals, engine, served=True)
    _publish(served, old, stage.data)


def _publish(served: SavedRecommender, scored: SavedRecommender | None, data: TrainingData) -> None:
    if scored is not None and data.config.evaluation.check_served:
        check_served(scored, served, data.log, data.through)
    served.publish()


def _about(
    data: TrainingData, plan: Plan, constraint: ConstraintConfig, rankers: Mapping[str, Weights]
) -> dict[str, Any]:
    return {
        "config": data.config.plain(),
        "loss": plan.loss,
        "fields": plan.fields.described,
        "constraint": constraint.model_dump(mode="json"),
        "rankers": rankers,
    }


def _write(
    folder: Location,
    about: Mapping[str, Any],
    data: TrainingData,
    model: RecommenderModel,
    signals: Signals | None,
    engine: Engine,
    served: bool = False,
) -> SavedRecommender:
    attributes = data.log.item_attributes() if served else None
    if attributes is not None:
        rows = data.indexed.spread(np.arange(1, len(attributes) + 1))
        attributes = attributes.remove_column(0).take(np.ma.masked_equal(rows, 0) - 1)
    items = with_rating_sums(data.catalogue, data.log, data.through, engine)
    about = {**about, "through": data.through, "times": data.log.manifest["times"]}
    return SavedRecommender.write(folder, about, model, items, signals, attributes)


def _chosen_signals(
    data: TrainingData, plan: Plan, model: RecommenderModel, engine: Engine
) -> tuple[Signals, dict[str, Weights]]:
    config, catalogue = data.config, data.catalogue
    signals = _brought_up(Signals(catalogue), data, model, engine)
    validation = Validation.of(data.indexed, plan.candidates, config.evaluation)
    signals, rankers = choose_baselines(signals, data.indexed, validation, config.ranker.ease_items)
    if plan.candidates != "rated" or config.ranker.name == MIXTURE:
        rankers[MIXTURE] = fit_mixture(signals, ModelScorer(model, catalogue), rankers, validation)
    return signals, rankers


def _brought_up(old: Signals, data: TrainingData, model: RecommenderModel, engine: Engine) -> Signals:
    """Count the same signals, with the same settings, through one more split. New items get their rows."""
    catalogue, likes = data.catalogue, sampled_likes(data.indexed, data.through)
    trend = None
    if data.log.has_time:
        # An event that has since been rejected leaves no trace, in the counts or in the log's span.
        half_lives = half_lives_of(data.log)
        half_lives = list(map(min, old.trend.half_lives, half_lives)) if old.trend else half_lives
        trend = Trend.of(data.log, catalogue, half_lives, data.through, engine)
    if look_alikes := LookAlikes.find(model, catalogue.trained, data.indexed.featured):
        look_alikes.lend_rows(model)
    head = min(data.config.ranker.ease_items, catalogue.trained)
    settings = {name: signal.settings for name, signal in old.of_users.items()}
    of_users: dict[str, UserSignal] = {}
    if likes.features is not None:
        of_users["segments"] = Segments.fit(likes, head)
    if "had" in settings:
        of_users["had"] = Repeats.fit(likes, len(catalogue), settings["had"])
    if "item_knn" in settings:
        of_users["item_knn"] = ItemKnn.fit(likes, catalogue.trained, settings["item_knn"])
    if "ease" in settings:
        (of_users["ease"],) = Ease.fits(likes, head, [settings["ease"]])
    return replace(old, catalogue=catalogue, trend=trend, look_alikes=look_alikes, of_users=of_users)
