"""The baseline `boosting`: scikit-learn's boosted trees, on the ranker's own candidates and features."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ROUNDS, _RATE, _DEPTH = 60, 0.12, 5


@dataclass(frozen=True)
class Trees:
    """Complete binary trees. A row goes from node j to 2j + 1, or to 2j + 2 if it is above the threshold.

    `features` and `thresholds` are [trees, 2^depth - 1], and `leaves` is [trees, 2^depth].
    """

    features: Tensor
    thresholds: Tensor
    leaves: Tensor

    @classmethod
    def of(cls, booster: Any) -> "Trees":
        """A fitted booster as plain arrays, since a saved model holds no code."""
        inner = 2**_DEPTH - 1
        # scikit-learn has no public way to these nodes. A test compares the scores.
        tables = [np.array(list(_completed(each.nodes))) for (each,) in booster._predictors]
        features, thresholds, values = torch.from_numpy(np.stack(tables)).unbind(2)
        return cls(features[:, :inner].long(), thresholds[:, :inner].clone(), values[:, inner:].float())

    def __call__(self, users: Tensor, items: Tensor) -> Tensor:
        rows = joined(users, items).T.double().contiguous()
        nodes = torch.zeros(len(self.leaves), rows.shape[1], dtype=torch.int64)
        for _ in range(_DEPTH):
            goes_right = rows.gather(0, self.features.gather(1, nodes)) > self.thresholds.gather(1, nodes)
            nodes.mul_(2).add_(1).add_(goes_right)
        return self.leaves.gather(1, nodes - self.features.shape[1]).sum(0).view(items.shape[:2])


def joined(users: Tensor, items: Tensor) -> Tensor:
    """A row of features for each pair."""
    return torch.cat([items, users[:, None].expand(-1, items.shape[1], -1)], 2).flatten(0, 1)


def booster_of(rows: NDArray[np.float32], liked: NDArray[np.bool_], seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=_ROUNDS,
        learning_rate=_RATE,
        max_depth=_DEPTH,
        min_samples_leaf=100,
        l2_regularization=10,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=seed % 2**32,
    ).fit(rows, liked)


def _completed(nodes: NDArray[Any]) -> Iterable[tuple[float, float, float]]:
    """The feature, threshold and value of each place in a complete tree. A leaf fills the places below it."""
    level = [nodes[0]]
    for _ in range(_DEPTH + 1):
        yield from ((node["feature_idx"], node["num_threshold"], node["value"]) for node in level)
        level = [
            node if node["is_leaf"] else nodes[node[side]] for node in level for side in ("left", "right")
        ]
