"""The learned adversary: a tree that looks for a badly calibrated group on one half, scored on the other."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.forecaster.metrics.base import SamplingMetric
from lightning_ccf.forecaster.metrics.uniformity import BINS, calibration_error, pit_bin

_DEPTH = 3
_LEAST_SHARE = 0.02
_LEAST_ROWS = 20
# A longer description must be this much more convincing, or it only fits noise.
_GAIN_PER_CONDITION = 1.05
_LEAST_VARIANCE = 0.005


class LearnedAdversary(SamplingMetric):
    def __init__(self, features: int, rate: float = 1.0) -> None:
        super().__init__(5 + features, rate)

    def update(
        self,
        pit: Tensor,
        features: Tensor,
        row_key: Tensor,
        unit_key: Tensor,
        events: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        """The keys are uniform draws. Rows that are not independent share `unit_key`, and so a half.

        For a target of yes or no, `events` is the outcome and its forecast chance. The search then goes by
        their difference, in which a rare outcome's rate shows far more clearly than in the PIT.
        """
        event, chance = events or (torch.full_like(pit, torch.nan),) * 2
        self.keep(row_key, torch.column_stack([row_key, unit_key, pit, event, chance, features]))

    def sampled_features(self) -> Tensor:
        return self.sample()[:, 5:]

    def compute(self) -> dict[str, Any]:
        """The group's `conditions`, its PIT `histogram` and `units` on the second half, of `rows` rows.

        `members` are those rows' places in the sample.
        A condition is (feature, above, threshold, whether missing values meet it). The result is empty
        if there are too few rows, or nothing to tell them apart by.
        """
        from sklearn.tree import DecisionTreeRegressor

        sample = self.sample()
        pit, features, fitting = sample[:, 2], sample[:, 5:].numpy(), (sample[:, 1] < 0.5).numpy()
        if min(fitting.sum(), (~fitting).sum()) < 2 * _LEAST_ROWS or not features.shape[1]:
            return {}
        features = features.clip(-1e37, 1e37)
        least = max(_LEAST_ROWS, int(_LEAST_SHARE * fitting.sum()))
        tree = DecisionTreeRegressor(max_depth=_DEPTH, min_samples_leaf=least, random_state=0)
        event, chance = sample[:, 3].numpy(), sample[:, 4].numpy()
        by_events = not np.isnan(event[0])
        variance = chance * (1 - chance) + _LEAST_VARIANCE
        if by_events:
            # Each split is then the one that a shift of the log odds would gain most from.
            tree.fit(features[fitting], ((event - chance) / variance)[fitting], variance[fitting])
        else:
            tree.fit(features[fitting], _departures(pit[fitting].numpy()))
        members = tree.decision_path(features).tocsc()
        paths = _paths(tree.tree_)

        def evidence(node: int) -> float:
            rows = members[:, node].indices
            own = rows[fitting[rows]]
            if by_events:
                clarity = abs((event - chance)[own].sum()) / math.sqrt(variance[own].sum() + 1)
            else:
                clarity = calibration_error(pit[own]) * math.sqrt(len(own))
            return float(clarity / _GAIN_PER_CONDITION ** len(paths[node]))

        if not paths:
            return {}
        best = max(paths, key=evidence)
        rows = members[:, best].indices
        rows = rows[~fitting[rows]]
        histogram = torch.bincount(pit_bin(pit[rows]), minlength=BINS).double()
        if not histogram.any():
            return {}
        return {
            "conditions": paths[best],
            "histogram": histogram,
            "units": sample[rows, 1],
            "members": torch.tensor(rows, dtype=torch.long).sort().values,
            "rows": int((~fitting).sum()),
        }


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
