"""Measures, while the network trains, what it would add to the ranker's lists."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.ranks import world_size
from lightning_ccf.core.task import SERVED
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.lists import exactly, seen_pairs
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.training.blending import BlendLists
from lightning_ccf.recommender.ranking.two_stages import TwoStages, scores_at

# Further validation scores: the network's part of the served lists' NDCG@10, and that part's error.
ADDED, ADDED_ERROR = "added", "added_error"
# What it adds beyond the margin that it has to clear.
_SURPLUS = "added_surplus"
# For a window, counts are hard to beat, and the best of several epochs would often pass a lower margin by
# chance. For the next event the network is the stronger part, and any gain will do.
_STANDARD_ERRORS_FOR_A_WINDOW = 2
# It must then also add this share, to be worth its further epochs and catch-ups.
_LEAST_SHARE = 0.01
# The network could lift hardly any of the ranker's other candidates into a list.
_BEST_CANDIDATES = 50


def adds(scores: Mapping[str, float]) -> bool:
    """Whether the network is worth serving, by a row of its curves. Unless that was measured, it is."""
    return scores.get(f"validation/{_SURPLUS}", 1) > 0


@dataclass(frozen=True)
class _Ranked:
    """A block's best candidates [U, n] without the network, their `terms`, and the score of the last."""

    items: NDArray[np.int64]
    terms: Tensor
    context: Tensor
    lowest: Tensor


class NetworkGain:
    """The ranker scores each block once. An item that only the network proposes gets its lowest score."""

    def __init__(
        self, features: Features, ranker: Ranker, config: EvaluationConfig, horizon: Horizon
    ) -> None:
        self._is_for_a_window = horizon.window is not None
        self._features, self._ranker, self._config = features, ranker, config
        self._ranked: list[_Ranked] = []
        self._lists: list[BlendLists] = []
        self._requests = 0

    def add(self, batch: EvalBatch, network: Scores, proposed: NDArray[np.int64]) -> None:
        """Blocks come in the same order in every epoch. `proposed` [U, k] are the network's own lists."""
        if len(self._ranked) == len(self._lists):
            self._ranked.append(self._rank(batch))
        ranked = self._ranked[len(self._lists)]
        proposed = np.where((proposed[:, :, None] == ranked.items[:, None]).any(axis=2), -1, proposed)
        further = np.zeros((*proposed.shape, len(self._features.names.items)), np.float32)
        further[..., : len(self._features.items.names)] = self._features.items.values[proposed]
        lowest = ranked.lowest[:, None].expand(proposed.shape)
        terms = torch.cat([ranked.terms, self._ranker.terms(lowest, lowest, torch.from_numpy(further))], 1)
        items = np.concatenate([ranked.items, proposed], axis=1)
        terms[..., 1] = scores_at(network, items.clip(0))
        self._lists.append(BlendLists.of(batch, items, terms, ranked.context))
        self._requests += int(np.count_nonzero(np.diff(batch.held_out.only(batch.held_out.liked).offsets)))

    def finish(self, together: bool) -> dict[str, float]:
        """The scores over all ranks. With `together`, every rank has seen every block."""
        parts: list = [(self._lists, self._requests)]
        self._lists, self._requests = [], 0
        if world_size() > 1 and not together:
            own, parts = parts[0], [None] * world_size()
            dist.all_gather_object(parts, own)
        blocks: Sequence[BlendLists] = [block for lists, _ in parts for block in lists]
        if not (requests := sum(count for _, count in parts)):
            return {}
        lists = BlendLists.join(blocks)
        lists = lists.take(lists.keys.argsort(stable=True))
        served = lists.crossed_ndcg()
        # A user's requests are not independent, so the error is taken over users.
        gains = np.bincount(
            np.unique(lists.keys, return_inverse=True)[1], served - lists.without_network().crossed_ndcg()
        )
        error = math.sqrt(max(gains @ gains - gains.sum() ** 2 / requests, 0)) / requests
        added = float(gains.sum()) / requests
        scores = {SERVED: float(served.sum()) / requests, ADDED: added, ADDED_ERROR: error}
        margin = max(_STANDARD_ERRORS_FOR_A_WINDOW * error, _LEAST_SHARE * scores[SERVED])
        return scores | {_SURPLUS: added - margin * self._is_for_a_window}

    def _rank(self, batch: EvalBatch) -> _Ranked:
        scores = TwoStages(self._features, self._ranker).scores(batch.history)
        items, values = scores.ranked(0, exactly(scores.size, seen_pairs(batch, self._config)))
        counts = torch.from_numpy(np.where(items < 0, 0, values))
        lowest = torch.from_numpy(np.where(items < 0, np.inf, values).min(axis=1)).nan_to_num(posinf=0)
        items, counts = items[:, :_BEST_CANDIDATES], counts[:, :_BEST_CANDIDATES]
        users, features = scores.inputs(items)
        return _Ranked(
            items, self._ranker.terms(counts, counts, features), self._ranker.context(users), lowest
        )
