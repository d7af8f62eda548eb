"""The learned adversary: trees look for a badly calibrated group on one half, to be scored on the other."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import SamplingMetric
from lightning_ccf.forecaster.metrics.checks import Check
from lightning_ccf.forecaster.metrics.uniformity import evenest, histogram_error, pit_histograms

_DEPTH = 3
_LEAST_SHARE = 0.02
_LEAST_ROWS = 20
# A longer description must be this much more convincing, or it only fits noise.
_GAIN_PER_CONDITION = 1.1
# Of a check's mean variance, this share is added to each row's, so that no near-certain row rules a split.
_ADDED_VARIANCE = 0.05

# What a tree fits, the rows' weights, and how many deviations from right some of the rows are.
_Lead = tuple[NDArray[np.float64], NDArray[np.float64] | None, Callable[[NDArray[np.int32]], float]]


class LearnedAdversary(SamplingMetric):
    """It grows a tree on the PITs and one on each of `checks` checks, and takes the clearest node of all."""

    def __init__(self, features: int, rate: float = 1.0, checks: int = 0) -> None:
        self._first_feature = 4 + checks * len(Check._fields)
        super().__init__(self._first_feature + features, rate)

    def update(
        self, pit: Tensor, features: Tensor, row_key: Tensor, unit_key: Tensor, checks: Tensor | None = None
    ) -> None:
        """The keys are uniform draws. Rows that are not independent share `unit_key`, and so a half.

        `pit` is as `pit_histograms` takes it, and `checks` is `[rows, checks, 5]`.
        """
        checked = [] if checks is None else [checks.flatten(1)]
        self.keep(row_key, torch.column_stack([row_key, unit_key, *pit.expand(2, -1), *checked, features]))

    def sampled_features(self) -> Tensor:
        return self.sample()[:, self._first_feature :]

    def compute(self) -> dict[str, Any]:
        """The group's `conditions`; and over the sample, its `members` and those that are `scored`.

        A condition is (feature, above, threshold, whether missing values meet it). The result is empty
        if there are too few rows, or nothing to tell them apart by.
        """
        from sklearn.tree import DecisionTreeRegressor

        sample = self.sample().numpy()
        features, fitting = sample[:, self._first_feature :].clip(-1e37, 1e37), sample[:, 1] < 0.5
        if min(fitting.sum(), (~fitting).sum()) < 2 * _LEAST_ROWS or not features.shape[1]:
            return {}
        least, own = max(_LEAST_ROWS, int(_LEAST_SHARE * fitting.sum())), features[fitting]
        nodes = []
        for wanted, weight, clarity in _leads(sample[fitting, 2 : self._first_feature]):
            tree = DecisionTreeRegressor(max_depth=_DEPTH, min_samples_leaf=least, random_state=0)
            inside = tree.fit(own, wanted, weight).decision_path(own).tocsc()
            nodes += [
                (clarity(inside[:, node].indices) / _GAIN_PER_CONDITION ** len(path), tree, node, path)
                for node, path in _paths(tree.tree_).items()
            ]
        if not nodes:
            return {}
        _, tree, node, conditions = max(nodes, key=lambda each: each[0])
        members = torch.from_numpy(tree.decision_path(features)[:, node].toarray()[:, 0] > 0)
        return {"conditions": conditions, "members": members, "scored": members & torch.from_numpy(~fitting)}


def _leads(values: NDArray[np.float64]) -> Iterator[_Lead]:
    """`values` holds each row's least and most PIT, and then its checks."""
    pits = torch.from_numpy(values[:, :2]).T

    def unevenness(rows: NDArray[np.int32]) -> float:
        return float(histogram_error(evenest(pit_histograms(pits[:, rows])))) * math.sqrt(12 * len(rows))

    yield _departures(values[:, :2]), None, unevenness
    for check in values[:, 2:].reshape(len(values), -1, len(Check._fields)).swapaxes(0, 1):
        if usual := check[:, 3].mean():
            variance = check[:, 3] / usual + _ADDED_VARIANCE
            # For an event, each split is then the one that a shift of the log odds would gain most from.
            misses = (check[:, :2] - check[:, 2:3]) / (variance[:, None] * math.sqrt(usual))
            yield misses, variance, partial(_clarity, check)


def _clarity(check: NDArray[np.float64], rows: NDArray[np.int32]) -> float:
    return Check(*check[rows].sum(0).tolist()).clarity()


def _departures(pit: NDArray[np.float64]) -> NDArray[np.float64]:
    """Two Legendre polynomials, each of mean 0 under a uniform PIT: one sees bias, one a wrong spread."""
    centred = 2 * pit - 1
    return np.column_stack([math.sqrt(3) * centred, math.sqrt(5) / 2 * (3 * centred**2 - 1)])


def _paths(tree: Any) -> dict[int, list[tuple[int, bool, float, bool]]]:
    """The conditions that lead to each node but the root."""
    paths: dict[int, list[tuple[int, bool, float, bool]]] = {0: []}
    for node in np.flatnonzero(tree.children_left >= 0).tolist():
        feature, threshold = int(tree.feature[node]), float(tree.threshold[node])
        missing_above = not tree.missing_go_to_left[node]
        for child, above in ((tree.children_left[node], False), (tree.children_right[node], True)):
            paths[int(child)] = [*paths[node], (feature, above, threshold, missing_above == above)]
    del paths[0]
    return paths
