"""The signals and their weights as plain tables, from which another system can repeat the ranking."""

from collections.abc import Container
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.data.features import level_count
from lightning_ccf.recommender.ranking.features import FIRST_STAGE_WEIGHTS
from lightning_ccf.recommender.ranking.two_stages import CANDIDATES, NETWORK_CANDIDATES, TwoStages
from lightning_ccf.recommender.signals import neighbours, repeats
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.weighted import GROUP_STARTS, WeightedScorer


def vectors(matrix: NDArray[Any]) -> pa.Array:
    """A column with one row of the matrix in each cell."""
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix).ravel(), matrix.shape[1])


def ranker_description(scorer: WeightedScorer) -> dict[str, Any]:
    """The weights of the terms that depend on the user. The others are summed into each item's `prior`."""
    signals = scorer.signals
    return {
        "group_starts": GROUP_STARTS,
        "weights": {name: each for name, each in scorer.weights.items() if name not in signals.item_terms},
        "signals": {name: signal.settings for name, signal in signals.of_users.items()},
        "knee": neighbours.KNEE,
        "floor": repeats.FLOOR,
    }


def learned_description(scorer: TwoStages) -> dict[str, Any]:
    """What another system needs, beside the tables, to find the candidates and their features."""
    features, trend = scorer.features, scorer.features.signals.trend
    attributes = features.signals.attributes
    of_likes = {
        "like_rate": features.catalogue.like_rate,
        "dense_attributes": 0 if attributes is None else attributes.dense.shape[1],
    }
    return {
        **(of_likes if features.of_likes else {}),
        "features": asdict(features.names),
        "candidates": {"first_stage": CANDIDATES, "network": NETWORK_CANDIDATES if scorer.network else 0},
        "first_stage": FIRST_STAGE_WEIGHTS,
        "now": trend.now if trend and features.by_time else None,
        "half_lives": trend.half_lives if trend else [],
        "signals": {
            name: each.settings for name, each in features.signals.of_users.items() if name == "segments"
        },
    }


def signal_tables(all_signals: Signals, used: Container[str]) -> dict[str, pa.Table]:
    """By file name. A list of weights has one for each of the first items of items.parquet, in order."""
    ids, tables = all_signals.catalogue.ids, {}
    signals: dict[str, Any] = dict(all_signals.of_users)
    if "likeness" in used and (attributes := all_signals.attributes) is not None:
        cells = sparse.hstack([sparse.csr_array(attributes.dense), attributes.coded]).tocoo()
        tables["attributes"] = pa.table(
            {"item": ids.take(cells.row), "attribute": cells.col, "weight": cells.data}
        )
    if "taste" in used and (tastes := all_signals.tastes) is not None:
        tables["tastes"] = pa.table({"item": ids[: len(tastes.vectors)], "vector": vectors(tastes.vectors)})
    if (new := all_signals.look_alikes) is not None:
        tables["look_alikes"] = pa.table(
            {"item": ids.take(new.items), "donor": ids.take(new.donors[:, 0]), "share": new.lent}
        )
    if "had" in used:
        tables["had"] = pa.table({"item": ids, "loyalty": signals["had"].loyalty})
    if "item_knn" in used:
        cells = signals["item_knn"].weights.tocoo()
        tables["item_knn"] = pa.table(
            {"item": ids.take(cells.row), "neighbour": ids.take(cells.col), "weight": cells.data}
        )
    if "ease" in used:
        weights = signals["ease"].weights
        tables["ease"] = pa.table({"item": ids[: len(weights)], "weights": vectors(weights)})
    if "segments" in used:
        columns = signals["segments"].settings["columns"].items()
        names, levels = zip(
            *((name, level + 1) for name, each in columns for level in range(level_count(each))), strict=True
        )
        tables["segments"] = pa.table(
            {"column": names, "level": levels, "weights": vectors(signals["segments"].lifts)}
        )
    return {f"{name}.parquet": table for name, table in tables.items()}
