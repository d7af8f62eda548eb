"""From the row-level results that scoring wrote to each metric's value on resamples of the users."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.evaluation.config import WEIGHT_PREFIX
from lightning_ccf.search.comparison.bootstrap import (
    GROUPS,
    Resampled,
    group_weights,
    groups_of,
    resampled_auc,
    resampled_ratio,
)


def weights_for(results: Location) -> NDArray[np.float64]:
    """The resamples of a run's test users, who are the same in every run."""
    occupied = np.zeros(GROUPS, bool)
    for groups, _ in _parts(results / "per_user"):
        occupied[groups] = True
    return group_weights(occupied)


def resampled_metrics(results: Location, weights: NDArray[np.float64]) -> dict[str, Resampled]:
    found = {}
    if ratings := [
        (g, np.asarray(t["liked"]), np.asarray(t["score"])) for g, t in _parts(results / "per_rating")
    ]:
        groups, liked, scores = map(np.concatenate, zip(*ratings, strict=True))
        if 0 < liked.sum() < len(liked):
            found["auc"] = resampled_auc(groups, liked, scores, weights)
    sums: dict[str, NDArray[np.float64]] = {}
    for groups, table in _parts(results / "per_user"):
        for name in (field.name for field in table.schema if pa.types.is_floating(field.type)):
            if name.startswith(WEIGHT_PREFIX):
                continue
            values, weight = table[name].to_numpy(), WEIGHT_PREFIX + name
            known = np.isfinite(values)
            counts = table[weight].to_numpy() if weight in table.column_names else np.ones(len(values))
            totals = [np.bincount(groups[known], row[known], GROUPS) for row in (values * counts, counts)]
            sums[name] = np.array(totals, np.float64) + sums.get(name, 0)
    return found | {
        name: resampled_ratio(*(part @ weights.T)) for name, part in sums.items() if part[1].any()
    }


def _parts(folder: Location) -> Iterator[tuple[NDArray[np.int64], pa.Table]]:
    for file in (folder / "test").children():
        with file.open() as stream:
            table = pq.read_table(stream)
        yield groups_of(table["user"].to_numpy()), table
