"""Corrections for the groups that a learned adversary finds: boosted shallow trees on what is still wrong."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.forecaster.repair.residuals import Pull, Pulling
from lightning_ccf.forecaster.table.cells import in_pieces

# A forest is `[trees, nodes, 7]`. These are a node's fields; the last two are a leaf's correction.
_FEATURE, _THRESHOLD, _LEFT, _RIGHT, _MISSING_LEFT, _CORRECTION = 0, 1, 2, 3, 4, slice(5, 7)
FOLDS = 3
_MOST_ROUNDS, _PATIENCE = 400, 12
_ROWS_IN_A_TREE, _LEAST_LEAF, _FEATURE_SHARE = 8000, 20, 0.5
# A leaf is shrunk as if it had this many more rows with nothing to correct.
_CALM_ROWS = 20.0
_NODES_AT_ONCE = 2**18


def forest_correction(forest: Tensor, features: Tensor, depth: int) -> Tensor:
    """`[rows, 2]`, for `features` `[rows, features]`, with NaN where one is missing."""
    rows = max(1, _NODES_AT_ONCE // max(len(forest), 1))
    return in_pieces(lambda piece: _walk(forest, piece, depth), rows, features)


def _walk(forest: Tensor, features: Tensor, depth: int) -> Tensor:
    """Every row goes down every tree together. A leaf leads to itself."""
    nodes = forest.flatten(0, 1)
    roots = torch.arange(forest.shape[0]) * forest.shape[1]
    feature, left, right = (nodes[:, field].long() for field in (_FEATURE, _LEFT, _RIGHT))
    at = roots.expand(features.shape[0], -1)
    for _ in range(depth):
        value = features.gather(1, feature[at])
        goes_left = (value <= nodes[:, _THRESHOLD][at]) | (value.isnan() & (nodes[:, _MISSING_LEFT][at] > 0))
        at = roots + torch.where(goes_left, left[at], right[at])
    return nodes[:, _CORRECTION][at].sum(1)


def fit_forest(
    residuals: Pulling,
    start: Tensor,
    features: NDArray[np.float32],
    fold: Tensor,
    depth: int,
    rate: float,
    scales: bool,
) -> tuple[Tensor, Tensor]:
    """The forest, and for each row the correction of the trees that did not see it.

    Each of `FOLDS` forests learns from the rows of the other folds. Rounds go on while the loss on the rows
    left out falls, and none is kept unless it fell by two standard errors. The result is their mean.
    Without `scales`, the trees only shift.
    """
    states = [start.clone() for _ in range(FOLDS)]
    random, weight = np.random.default_rng(0), residuals.weight
    trees: list[Tensor] = []
    first = residuals.pull(start).loss
    best, best_gain, best_state = 0, torch.zeros_like(first), start
    for round_ in range(1, _MOST_ROUNDS + 1):
        for own, state in enumerate(states):
            others = (fold != own).nonzero()[:, 0]
            size = min(_ROWS_IN_A_TREE, max(len(others) * 2 // 3, 1))
            rows = others[random.choice(len(others), size, replace=False)]
            pull = residuals[rows].pull(state[rows])
            tree = _grow(pull, weight[rows], features[rows], depth, scales, int(random.integers(2**31)))
            leaves = torch.from_numpy(tree.apply(features, check_input=False))
            nodes = _as_nodes(tree.tree_, depth)
            nodes[:, _CORRECTION] = rate * _leaf_steps(
                pull, weight[rows], state[rows], leaves[rows], len(nodes)
            )
            nodes[:, -1] *= scales
            state += nodes[leaves, _CORRECTION]
            trees.append(nodes)
        left_out = torch.stack(states)[fold, torch.arange(len(fold))]
        gain = weight * (first - residuals.pull(left_out).loss)
        if gain.sum() > best_gain.sum():
            best, best_gain, best_state = round_, gain, left_out
        if round_ - best >= _PATIENCE:
            break
    forest = torch.stack(trees)
    if best_gain.sum() <= 2 * best_gain.std() * len(best_gain) ** 0.5:
        return forest[:0], torch.zeros_like(start)
    forest[:, :, _CORRECTION] /= FOLDS
    return forest[: best * FOLDS].clone(), best_state - start


def _grow(
    pull: Pull, weight: Tensor, features: NDArray[np.float32], depth: int, scales: bool, seed: int
) -> Any:
    from sklearn.tree import DecisionTreeRegressor

    information = pull.information[:, :1]
    wanted = pull.score * pull.score.new_tensor([1.0, scales * 0.5**0.5]) / information
    tree = DecisionTreeRegressor(
        max_depth=depth, min_samples_leaf=_LEAST_LEAF, max_features=_FEATURE_SHARE, random_state=seed
    )
    return tree.fit(features, wanted.numpy(), sample_weight=(weight * information[:, 0]).numpy() + 1e-12)


def _leaf_steps(pull: Pull, weight: Tensor, state: Tensor, leaves: Tensor, nodes: int) -> Tensor:
    """`[nodes, 2]`: a shrunken Newton step for each leaf."""
    unit = torch.column_stack([(-state[:, 1]).exp(), torch.ones_like(weight)])
    score, information = weight[:, None] * unit * pull.score, weight[:, None] * unit**2 * pull.information
    total, curvature = (
        torch.zeros(nodes, 2, dtype=torch.float64).index_add_(0, leaves, values)
        for values in (score, information)
    )
    return (total / (curvature + _CALM_ROWS * information.mean(0) + 1e-9)).clamp(-2, 2)


def _as_nodes(tree: Any, depth: int) -> Tensor:
    nodes = np.zeros((2 ** (depth + 1) - 1, 7))
    own, is_leaf = np.arange(tree.node_count), tree.children_left < 0
    nodes[own, _FEATURE] = np.where(is_leaf, 0, tree.feature)
    nodes[own, _THRESHOLD] = tree.threshold
    nodes[own, _LEFT] = np.where(is_leaf, own, tree.children_left)
    nodes[own, _RIGHT] = np.where(is_leaf, own, tree.children_right)
    nodes[own, _MISSING_LEFT] = tree.missing_go_to_left
    return torch.from_numpy(nodes)
