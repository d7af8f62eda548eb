"""Everything that a saved model can rank with, by name."""

from collections.abc import Container
from dataclasses import dataclass, replace

from lightning_ccf.core.errors import InputError
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.host_rows import moved_rows
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.signals.config import MIXTURE, NETWORK, POPULARITY
from lightning_ccf.recommender.signals.weighted import WeightedScorer

_NEEDS = {
    "trending": "a log with times",
    "repeat": "a run that ranks seen items (evaluation.exclude_seen=false)",
    MIXTURE: "ranker.name=mixture in training, where rated items are ranked",
}


@dataclass(frozen=True)
class Rankers:
    """A saved model's scorers. `served` is the one that the config asks for, and `name` is its name.

    `baselines` are all but the network and the mixture.
    """

    name: str
    network: ModelScorer
    baselines: dict[str, Scorer]
    served: Scorer

    @classmethod
    def of(cls, saved: SavedRecommender, config: RecommenderConfig, device: str = "cpu") -> "Rankers":
        do = DoExpectation.of(config, saved.manifest["loss"])
        model = saved.model(config.backbone)
        network = ModelScorer(model, saved.catalogue, do, moved_rows(model, device))
        weights = dict(saved.manifest["rankers"])
        own: dict[str, Scorer] = {NETWORK: network}
        if MIXTURE in weights:
            own[MIXTURE] = WeightedScorer(saved.signals, weights.pop(MIXTURE), network)
        plain = replace(saved.signals, look_alikes=None)
        baselines: dict[str, Scorer] = {POPULARITY: WeightedScorer.of_popularity(saved.catalogue)}
        baselines |= {name: WeightedScorer(plain, each) for name, each in weights.items()}
        name = served_name(config, own)
        if name not in own | baselines:
            needs = _NEEDS.get(name) if "signals" in saved.manifest else "ranker.signals=true in training"
            raise InputError(
                f"ranker.name={name} needs {needs}. This model has: {', '.join(own | baselines)}."
            )
        return cls(name, network, baselines, (own | baselines)[name])


def served_name(config: RecommenderConfig, fitted: Container[str]) -> str:
    if config.ranker.name != "auto":
        return config.ranker.name
    return MIXTURE if MIXTURE in fitted else NETWORK
