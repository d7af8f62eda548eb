"""One user's exact top items in a large catalogue, without an exact score for every item.

Each item first gets a cheap ceiling, which its score cannot pass. Only the few whose ceiling reaches the
list are then scored.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer, NetworkScores
from lightning_ccf.recommender.ranking.scorers import Scores, item_blocks
from lightning_ccf.recommender.serving.filters import Lifts, Mask
from lightning_ccf.recommender.serving.index import Lists
from lightning_ccf.recommender.signals.terms import Floats
from lightning_ccf.recommender.signals.weighted import WeightedScores

# The commonest items give a first idea of what it takes to get into a list.
_HEAD = 4096
_LEAST_ITEMS = 2 * _HEAD
_BYTE = 127
_ROUNDING = 1e-4
_ROWS_AT_ONCE = 2**14


class OneUser:
    def __init__(self, network: ModelScorer) -> None:
        self._network = network

    def top_items(
        self, scores: Scores, k: int, hidden: Pairs, allowed: Mask | None, lifts: Lifts | None
    ) -> Lists | None:
        """The best items [1, k] with their lifted scores, or None where these `scores` have no ceilings."""
        if len(self._network.catalogue) < _LEAST_ITEMS or (ceilings := self._ceilings(scores)) is None:
            return None
        if lifts is not None:
            ceilings += lifts
        ceilings[hidden.items[hidden.items < len(ceilings)]] = -math.inf

        def reaching(level: float) -> NDArray[np.int64]:
            is_high = ceilings >= max(level, float(np.finfo(np.float32).min))
            return np.flatnonzero(is_high if allowed is None else is_high & allowed)

        def exact(items: NDArray[np.int64]) -> Floats:
            values = scores.against(torch.from_numpy(items))[0].numpy()
            return values if lifts is None else values + lifts[items]

        head = ceilings[:_HEAD] if allowed is None else ceilings[:_HEAD][allowed[:_HEAD]]
        items = reaching(_kth(head, k))
        items = items[ceilings[items] >= _kth(ceilings[items], k)]
        if isinstance(scores, NetworkScores) and len(items):
            values = exact(items := reaching(_kth(exact(items), k)))
        else:
            values = ceilings[items]
        order, missing = np.argsort(-values, kind="stable")[:k], min(k, len(ceilings)) - min(k, len(items))
        lists = np.append(items[order], [-1] * missing), np.append(values[order], [-math.inf] * missing)
        return lists[0].astype(np.int64)[None], lists[1].astype(np.float32)[None]

    def _ceilings(self, scores: Scores) -> Floats | None:
        if isinstance(scores, WeightedScores) and len(scores.groups) == 1 and scores.network is None:
            return scores.of_one_user()
        if not isinstance(scores, NetworkScores) or len(scores.states) != 1 or scores.states.is_cuda:
            return None
        if scores.has_cold_user:
            return self._network.catalogue.log_popularity.copy()
        if not self._network.model.backbone.scores_by_dot_product():
            return None
        vectors, steps, terms = self._rounded
        state, step, error = _in_bytes(scores.states)
        # A rounded score is off by at most |state| * the vector's error + |vector| * the state's error.
        ceilings = torch._int_mm(state, vectors.T)[0].numpy().astype(np.float32)
        ceilings *= steps * np.float32(step.item())
        ceilings += np.array([float(scores.states.norm()), float(error), 1], np.float32) @ terms
        return ceilings

    @cached_property
    def _rounded(self) -> tuple[torch.Tensor, Floats, Floats]:
        """The items' vectors in bytes, their steps, and [3, items]: their errors, lengths and biases."""
        rows = self._network.rows
        parts = [_in_bytes(rows[block, :-1]) for block in item_blocks(len(rows), _ROWS_AT_ONCE)]
        vectors, steps, errors = map(torch.cat, zip(*parts, strict=True))
        lengths = rows[:, :-1].norm(dim=1) + errors
        terms = torch.stack([errors + _ROUNDING * lengths, lengths, rows[:, -1] + _ROUNDING])
        # NumPy asks for huge pages, with which a pass over the bytes is quicker.
        return torch.from_numpy(vectors.numpy().copy()), steps.numpy(), terms.numpy()


def _in_bytes(vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each row as whole numbers, with the size of their step and the length of what was rounded away."""
    steps = vectors.abs().amax(1, keepdim=True).clamp(min=1e-12) / _BYTE
    whole = (vectors / steps).round()
    return whole.to(torch.int8), steps[:, 0], (vectors - whole * steps).norm(dim=1)


def _kth(values: Floats, k: int) -> float:
    return float(np.partition(values, -k)[-k]) if len(values) >= k else -math.inf
