"""Everything that a saved model can rank with, by name."""

from dataclasses import dataclass, replace
from functools import partial

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.recommender.ccf.auto import DO_GAIN, keeps
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.host_rows import moved_rows
from lightning_ccf.recommender.ranking.boosting import Trees
from lightning_ccf.recommender.ranking.config import (
    AS_LOGGED,
    BOOSTING,
    COUNTS,
    FIRST_STAGE,
    LEARNED,
    LIKE_RATES,
    MIXTURE,
    NETWORK,
    POPULARITY,
)
from lightning_ccf.recommender.ranking.features import Names
from lightning_ccf.recommender.ranking.kinds import features_for, ranker_class
from lightning_ccf.recommender.ranking.like_ranker import LikeRanker
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.ranking.two_stages import FirstStage, TwoStages
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.signals.weighted import WeightedScorer

_NEEDS = {
    "trending": "a log with times",
    "repeat": "a run that ranks seen items (evaluation.exclude_seen=false)",
    LEARNED: "ranker.name=learned in training",
}


@dataclass(frozen=True)
class Rankers:
    """A saved model's scorers. `served` is the one that the config asks for, and `name` is its name.

    `parts` are the learned ranker without some of itself, and `baselines` are what it has to beat.
    """

    name: str
    network: ModelScorer
    parts: dict[str, Scorer]
    baselines: dict[str, Scorer]
    served: Scorer
    learned: TwoStages | None = None

    @classmethod
    def of(cls, saved: SavedRecommender, config: RecommenderConfig, device: str = "cpu") -> "Rankers":
        do = DoExpectation.of(config, saved.manifest["loss"], keeps(saved.tried_by_auto, DO_GAIN))
        name, learned = served_name(config, saved), None
        if do and name == LEARNED and saved.signals.rates is not None:
            do = replace(do, as_logit=True)
        model = saved.model(config.backbone)
        network = ModelScorer(model, saved.catalogue, do, partial(moved_rows, model, device))
        weights = dict(saved.manifest["rankers"])
        own: dict[str, Scorer] = {NETWORK: network}
        parts: dict[str, Scorer] = {}
        if MIXTURE in weights:
            own[MIXTURE] = WeightedScorer(saved.signals, weights.pop(MIXTURE), network)
        plain = replace(saved.signals, look_alikes=None)
        baselines: dict[str, Scorer] = {POPULARITY: WeightedScorer.of_popularity(saved.catalogue)}
        baselines |= {name: WeightedScorer(plain, each) for name, each in weights.items()}
        if about := saved.learned:
            features = features_for(saved.signals, about["repeats"], about["split"] == "time")
            names = Names(**about["features"])
            ranker = ranker_class(names).from_weights(names, saved.ranker_weights("ranker"))
            own[LEARNED] = learned = TwoStages(features, ranker, network if saved.serves_network else None)
            parts = _parts_of(learned)
            if names.of_likes:
                baselines[LIKE_RATES] = TwoStages(features, LikeRanker.from_weights(names, None))
            if trees := saved.ranker_weights("trees"):
                baselines[BOOSTING] = TwoStages(features, Trees(**trees))
        if name not in own | baselines:
            needs = _NEEDS.get(name) if "signals" in saved.manifest else "ranker.signals=true in training"
            has = ", ".join(each for each in own | baselines if each not in (BOOSTING, LIKE_RATES))
            raise InputError(f"ranker.name={name} needs {needs}. This model has: {has}.")
        if name in baselines and LEARNED in own:
            # Whoever turned to a baseline must hear when the ranker is ahead again.
            baselines[LEARNED] = own[LEARNED]
        if not saved.serves_network and (
            name == NETWORK or (config.evaluation.do_alpha not in (None, 1) and name == LEARNED)
        ):
            say(
                "Warning: this run's network added nothing, so it was stopped early and left out of the "
                "ranker. To rank with it, train with ranker.name=network.",
                once="idle network",
            )
        return cls(
            name, network, parts if name == LEARNED else {}, baselines, (own | baselines)[name], learned
        )


def _parts_of(learned: TwoStages) -> dict[str, Scorer]:
    def counts_of(scorer: TwoStages) -> dict[str, Scorer]:
        return {} if scorer.network is None else {COUNTS: replace(scorer, network=None)}

    if isinstance(learned.ranker, LikeRanker):
        logged = replace(learned, ranker=learned.ranker.logged)
        return {**counts_of(logged), AS_LOGGED: logged}
    return {FIRST_STAGE: FirstStage(learned.features), **counts_of(learned)}


def served_name(config: RecommenderConfig, saved: SavedRecommender) -> str:
    name = config.ranker.name
    if name not in ("auto", MIXTURE):
        return name
    if MIXTURE in saved.manifest["rankers"]:
        return MIXTURE
    return LEARNED if saved.learned or name == MIXTURE else NETWORK
