"""What a trained recommender knows about a user and an item, as features for a forecaster of ratings."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.registry import require_consent
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import TEST, VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.horizon import USERS_PER_BLOCK
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.lists import score_pairs
from lightning_ccf.recommender.ranking.scorers import item_blocks
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.store.run_folder import RunFolder

FEATURE_NAMES = (
    "score",
    "item_log_events",
    "item_mean_rating",
    "user_log_events",
    "user_mean_rating",
    "user_rating_spread",
    "user_rating_offset",
)
# Means of few ratings are shrunk towards the log's, as if this many average ones were added.
_PRIOR_RATINGS = 3


@dataclass(frozen=True)
class RecommenderFeatures:
    model: Location
    prepared: Location
    fingerprint: str
    like_from: float
    shards: int
    feature_names: tuple[str, ...] = FEATURE_NAMES
    loaded: PerProcess = field(default_factory=PerProcess)

    @classmethod
    def of_run(cls, place: str) -> "RecommenderFeatures":
        run = RunFolder.open(place)
        saved = SavedRecommender.open(run.model)
        for name in saved.config.custom_classes():
            require_consent(name, trust_code=False)
        if "ratings" not in saved.catalogue.table.column_names:
            raise InputError(f"The log of {run.root} has no ratings to forecast. Train it with data.rating.")
        like_from = saved.config.data.positive_from
        if like_from is None:
            like_from = math.ceil(_overall_mean(saved))
            say(
                "The recommender has no data.positive_from, "
                f"so a like is its mean rating rounded up: {like_from}."
            )
        return cls(
            run.model, run.prepared, saved.fingerprint, like_from, PreparedLog.open(run.prepared).shards
        )

    def held_out_ratings(self, shard: int) -> pa.Table:
        tables = []
        for name, split in (("validation", VALIDATION), ("test", TEST)):
            recommender = self.loaded.get(_recommenders_of, self)[name]
            users = recommender.log.sequences(shard)
            for block in item_blocks(max(len(users), 1), USERS_PER_BLOCK):
                some = users.take(np.arange(len(users))[block])
                assert some.ratings is not None
                held_out = some.only((some.split == split) & np.isfinite(some.ratings))
                pairs = Pairs.of(held_out)
                columns = {"user": some.users.take(pairs.rows), "item": recommender.log.ids(pairs.items)}
                columns |= _features(recommender, some.only(some.split < split), pairs)
                columns |= {"rating": held_out.ratings, "split": pa.repeat(name, len(pairs.rows))}
                tables.append((block.start, pa.table(columns)))
        return pa.concat_tables(table for _, table in sorted(tables, key=lambda each: each[0]))


def features_of(recommender: Recommender, users: Sequences, recommended: pa.Table) -> pa.Table:
    """`user`, `item` and the features, for each row of these users' recommendations."""
    rows = np.asarray(pc.index_in(recommended["user"], users.users), np.int64)
    items = recommender.saved.catalogue.indices(recommended["item"].combine_chunks())
    tables = []
    for block in item_blocks(max(len(users), 1), USERS_PER_BLOCK):
        inside = (rows >= block.start) & (rows < block.stop)
        pairs = Pairs(rows[inside] - block.start, items[inside])
        tables.append(pa.table(_features(recommender, users.take(np.arange(len(users))[block]), pairs)))
    features = pa.concat_tables(tables)
    return features.add_column(0, "item", recommended["item"]).add_column(0, "user", recommended["user"])


def _recommenders_of(features: RecommenderFeatures) -> dict[str, Recommender]:
    """For each held-out split, the model that has not trained on it."""
    saved = SavedRecommender.open(features.model)
    folders = {split: saved.before(split).folder for split in ("validation", "test")}
    loaded = {
        folder: Recommender(folder, features.prepared, saved.config) for folder in set(folders.values())
    }
    return {split: loaded[folder] for split, folder in folders.items()}


def _overall_mean(saved: SavedRecommender) -> float:
    table = saved.catalogue.table
    return float(pc.sum(table["rating_sum"]).as_py() / max(pc.sum(table["ratings"]).as_py(), 1))


def _features(recommender: Recommender, history: Sequences, pairs: Pairs) -> dict[str, NDArray[np.float32]]:
    catalogue, overall = recommender.saved.catalogue, _overall_mean(recommender.saved)

    def of_items(column: str, items: NDArray[np.integer]) -> NDArray[np.float64]:
        values = np.asarray(catalogue.table[column])[np.minimum(items, len(catalogue) - 1)]
        return np.where(items < len(catalogue), values, 0)

    def item_means(items: NDArray[np.integer]) -> NDArray[np.float64]:
        return (of_items("rating_sum", items) + _PRIOR_RATINGS * overall) / (
            of_items("ratings", items) + _PRIOR_RATINGS
        )

    ratings = np.full(len(history.items), np.nan) if history.ratings is None else history.ratings
    rated = np.isfinite(ratings)
    owner, ratings = owners(history)[rated], ratings[rated]

    def user_means(values: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.bincount(owner, values, len(history)) / (
            np.bincount(owner, None, len(history)) + _PRIOR_RATINGS
        )

    means = overall + user_means(ratings - overall)
    scores = score_pairs(recommender.scorer.scores(history), len(catalogue), pairs)
    columns = (
        np.where(np.isfinite(scores), scores, catalogue.log_popularity.min()),
        np.log1p(of_items("events", pairs.items)),
        item_means(pairs.items),
        np.log1p(np.diff(history.offsets))[pairs.rows],
        means[pairs.rows],
        np.sqrt(user_means((ratings - means[owner]) ** 2))[pairs.rows],
        user_means(ratings - item_means(history.items[rated]))[pairs.rows],
    )
    return {name: values.astype(np.float32) for name, values in zip(FEATURE_NAMES, columns, strict=True)}
