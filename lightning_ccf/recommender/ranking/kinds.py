"""The two rankers: of what users will like next, and of whether they would like an item if it were shown."""

from dataclasses import replace

from lightning_ccf.recommender.ranking.features import Features, Names
from lightning_ccf.recommender.ranking.like_features import LikeFeatures
from lightning_ccf.recommender.ranking.like_ranker import LikeRanker
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.signals.signal_set import Signals

AnyRanker = Ranker | LikeRanker


def features_for(signals: Signals, repeats: bool, by_time: bool) -> Features:
    """Rates are counted only for the ranker of likes."""
    if signals.rates is None:
        return Features(signals, repeats, by_time)
    return LikeFeatures(replace(signals, trend=None), repeats, False)


def ranker_class(names: Names) -> type[AnyRanker]:
    return LikeRanker if names.of_likes else Ranker
