"""One scorer's results on a split, as sums that merge across shards."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, WEIGHT_PREFIX, EvaluationConfig
from lightning_ccf.recommender.evaluation.metric_sets import (
    RANKING_METRICS,
    AccuracyMetrics,
    exposure_metrics,
)
from lightning_ccf.recommender.ranking.lists import RankingResult

_BY_GROUP = (f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}")
_POPULARITY_BANDS = ("head", "tail", "not in training")
_MOST_GROUPS = 100
# The label of a smaller group may name its users, as an e-mail address does.
_LEAST_GROUP = 3


class Sums(dict[Any, NDArray[np.float64]]):
    def add(self, entries: Iterable[tuple[Any, Any]]) -> None:
        for key, values in entries:
            self[key] = self.get(key, 0) + np.asarray(values, np.float64)


def per_user_metrics(result: RankingResult, config: EvaluationConfig) -> dict[str, NDArray[np.float64]]:
    """NaN for a user with no liked item to find."""
    relevant, positives = torch.from_numpy(result.relevant), torch.from_numpy(result.positives)
    return {
        f"{name}@{k}": np.where(
            result.positives > 0, RANKING_METRICS[name].per_user(relevant, positives, k), np.nan
        )
        for name, k in config.ranking_metrics
    }


class Tally:
    def __init__(self, config: EvaluationConfig, candidates: str, catalogue: Catalogue) -> None:
        self.accuracy = AccuracyMetrics(config, candidates == "rated")
        self._sizes = (len(catalogue), catalogue.head) if candidates == "catalogue" else None
        # A tally travels to the driver, so it names the listed items and holds no array of all.
        self.shown = Counter[int]()
        self.means, self.groups, self.bands = Sums(), Sums(), Sums()

    def add_lists(self, result: RankingResult) -> None:
        self.accuracy.add(result)
        if self._sizes:
            self.shown.update(result.items[:, :LIST_LENGTH].ravel().tolist())

    def add_means(self, columns: dict[str, NDArray[np.float64]]) -> None:
        for name, values in columns.items():
            if not name.startswith(WEIGHT_PREFIX):
                weights = np.isfinite(values) * columns.get(WEIGHT_PREFIX + name, 1.0)
                self.means.add([(name, (np.nansum(values * weights), weights.sum()))])

    def add_groups(self, groups: pa.Table, per_user: dict[str, NDArray[np.float64]]) -> None:
        values = np.stack([np.ones(len(groups)), *(per_user[name] for name in _BY_GROUP)])
        counted = np.isfinite(values[1])
        for column in groups.column_names:
            encoded = (
                groups[column].combine_chunks().filter(counted).fill_null("(unknown)").dictionary_encode()
            )
            totals = np.stack([np.bincount(encoded.indices, row[counted]) for row in values], axis=1)
            self.groups.add(
                zip(((column, label) for label in encoded.dictionary.to_pylist()), totals, strict=True)
            )

    def add_targets(self, items: NDArray[np.integer], found: NDArray[np.bool_], catalogue: Catalogue) -> None:
        """`found` flags the liked held-out items in the top 10."""
        band = np.searchsorted([catalogue.head, catalogue.trained], items, side="right")
        self.bands.add(
            (name, ((band == i).sum(), found[band == i].sum())) for i, name in enumerate(_POPULARITY_BANDS)
        )

    def merge(self, other: "Tally") -> None:
        self.accuracy.merge(other.accuracy)
        self.shown.update(other.shown)
        for name in ("means", "groups", "bands"):
            getattr(self, name).add(getattr(other, name).items())

    def metrics(self) -> dict[str, float]:
        values = self.accuracy.finish() | (exposure_metrics(self.shown, *self._sizes) if self._sizes else {})
        return values | {name: float(total / users) for name, (total, users) in self.means.items() if users}

    def details(self) -> dict[str, Any]:
        by_group: dict[str, dict[str, Any]] = {}
        for (column, label), (users, *totals) in sorted(self.groups.items(), key=lambda e: (-e[1][0], e[0])):
            if users >= _LEAST_GROUP and len(by_group.setdefault(column, {})) < _MOST_GROUPS:
                means = {name: float(total / users) for name, total in zip(_BY_GROUP, totals, strict=True)}
                by_group[column][label] = {"users": int(users), **means}
        by_popularity = {
            band: {"targets": int(targets), f"recall@{LIST_LENGTH}": float(found / targets)}
            for band, (targets, found) in self.bands.items()
            if targets
        }
        return {"by_group": by_group, "by_popularity": by_popularity}
