"""Choosing each baseline's few settings on validation rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import VALIDATION
from lightning_ccf.recommender.catalogue import IndexedLog, sample_limits
from lightning_ccf.recommender.evaluation.batch import EvalBatch, eval_batches
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, EvaluationConfig
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.evaluation.tally import per_user_metrics
from lightning_ccf.recommender.ranking.config import POPULARITY
from lightning_ccf.recommender.ranking.lists import rank
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.signals.counting import Counts
from lightning_ccf.recommender.signals.neighbours import Ease, ItemKnn
from lightning_ccf.recommender.signals.repeats import Repeats
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import UserSignal
from lightning_ccf.recommender.signals.weighted import WeightedScorer, Weights, for_all

_MOST_BATCHES = 8
_TIE = 0.005
_MEMORIES = (None, 5)
_RIDGES = (30, 200, 1500)
# Where a baseline knows nothing of a user or an item, the best list for everyone decides.
_TIE_BREAK = 1e-5
# Shorter half-lives say little about a user's own items.
_REPEAT_HALF_LIVES = 6


@dataclass(frozen=True)
class Validation:
    """A sample of the validation users, and the measure by which choices are made."""

    batches: Sequence[EvalBatch]
    config: EvaluationConfig

    @classmethod
    def of(cls, log: IndexedLog, candidates: str, config: EvaluationConfig, horizon: Horizon) -> "Validation":
        batches = (
            batch
            for shard, limit in sample_limits(log.log, config.sample_users).items()
            for batch in eval_batches(
                log.sequences(shard, limit), VALIDATION, candidates, log.catalogue, horizon
            )
        )
        return cls(list(islice(batches, _MOST_BATCHES)), config)

    def by_user(self, scorer: Scorer) -> NDArray[np.float64]:
        goal = self.config.goal if self.config.goal not in (None, "auc") else f"ndcg@{LIST_LENGTH}"
        values = [
            per_user_metrics(rank(scorer, batch, self.config), self.config)[str(goal)]
            for batch in self.batches
        ]
        return np.nan_to_num(np.concatenate([np.zeros(0), *values]))

    def best(self, scorers: Iterable[WeightedScorer]) -> WeightedScorer:
        """Of those that all but tie, the first. Options come steadiest first, as with half-lives."""
        best, needed = None, -np.inf
        for scorer in scorers:
            if (total := self.by_user(scorer).sum()) > needed:
                best, needed = scorer, total * (1 + _TIE)
        assert best is not None
        return best


def choose_baselines(counts: Counts, validation: Validation) -> tuple[Signals, dict[str, Weights]]:
    """All signals, with the settings that suit their baselines best, and each baseline's weights."""
    signals, everyone = counts.signals({"item_knn": {}}), POPULARITY
    baselines: dict[str, Weights] = {}
    if signals.trend is not None:
        trends = (name for name in signals.item_terms if name.startswith("trend:"))
        baselines["trending"] = validation.best(
            WeightedScorer(signals, for_all({name: 1})) for name in trends
        ).weights
        (everyone,) = baselines["trending"]
    chosen: dict[str, UserSignal] = {}

    def choose(baseline: str, name: str, options: Iterable[tuple[UserSignal, dict[str, float]]]) -> None:
        best = validation.best(
            WeightedScorer(
                replace(signals, of_users={name: signal}), for_all(weights | {everyone: _TIE_BREAK})
            )
            for signal, weights in options
        )
        baselines[baseline], chosen[name] = best.weights, best.signals.of_users[name]

    if not validation.config.excludes_seen:
        half_lives = signals.trend.half_lives[:_REPEAT_HALF_LIVES] if signals.trend else []
        repeats = Repeats.of(signals.catalogue, counts.activity, {"half_lives": half_lives})
        terms = ["had_often", *(f"had_lately:{number}" for number in range(len(half_lives)))]
        choose("repeat", "had", ((repeats, {"had": 1.0, term: 1.0}) for term in terms))
    knn = signals.of_users["item_knn"]
    assert isinstance(knn, ItemKnn)
    choose(
        "item_knn",
        "item_knn",
        ((replace(knn, settings={"memory": each}), {"item_knn": 1.0}) for each in _MEMORIES),
    )
    fits = (Ease.fit(counts.gram, {"ridge": ridge}) for ridge in _RIDGES)
    options = (replace(fit, settings=fit.settings | {"memory": each}) for fit in fits for each in _MEMORIES)
    choose("ease", "ease", ((each, {"ease": 1.0}) for each in options))
    return replace(signals, of_users={**signals.of_users, **chosen}), baselines
