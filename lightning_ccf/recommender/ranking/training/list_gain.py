"""What the network adds to the NDCG@10 of the ranker of next likes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.lists import RankingResult, exactly, seen_pairs
from lightning_ccf.recommender.ranking.ranker import Ranker
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.training.blending import BlendLists
from lightning_ccf.recommender.ranking.training.network_gain import Judged, NetworkGain
from lightning_ccf.recommender.ranking.two_stages import TwoStages, scores_at

# For a window, counts are hard to beat, and the best of several epochs would often pass a lower margin by
# chance. For the next event the network is the stronger part, and any gain will do.
_STANDARD_ERRORS_FOR_A_WINDOW = 2
# It must then also add this share, to be worth its further epochs and catch-ups.
_LEAST_SHARE = 0.01
# The network could lift hardly any of the ranker's other candidates into a list.
_BEST_CANDIDATES = 50


@dataclass(frozen=True)
class _Ranked:
    """A block's best candidates [U, n] without the network, their `terms`, and the score of the last."""

    items: NDArray[np.int64]
    terms: Tensor
    context: Tensor
    lowest: Tensor


class ListGain(NetworkGain):
    """The ranker scores each block once. An item that only the network proposes gets its lowest score."""

    def __init__(
        self, features: Features, ranker: Ranker, config: EvaluationConfig, horizon: Horizon
    ) -> None:
        super().__init__()
        self.is_patient = horizon.window is None
        self._features, self._ranker, self._config = features, ranker, config
        self._ranked: list[_Ranked] = []

    def _part(
        self, block: int, batch: EvalBatch, network: Scores, own_lists: Callable[[], RankingResult]
    ) -> tuple[BlendLists, int]:
        """The block's lists, and how many of its requests have a like to find."""
        if block == len(self._ranked):
            self._ranked.append(self._rank(batch))
        ranked, proposed = self._ranked[block], own_lists().items
        proposed = np.where((proposed[:, :, None] == ranked.items[:, None]).any(axis=2), -1, proposed)
        further = np.zeros((*proposed.shape, len(self._features.names.items)), np.float32)
        further[..., : len(self._features.items.names)] = self._features.items.values[proposed]
        lowest = ranked.lowest[:, None].expand(proposed.shape)
        terms = torch.cat([ranked.terms, self._ranker.terms(lowest, lowest, torch.from_numpy(further))], 1)
        items = np.concatenate([ranked.items, proposed], axis=1)
        terms[..., 1] = scores_at(network, items.clip(0))
        requests = np.count_nonzero(np.diff(batch.held_out.only(batch.held_out.liked).offsets))
        return BlendLists.of(batch, items, terms, ranked.context), int(requests)

    def _judged(self, parts: Sequence[tuple[BlendLists, int]]) -> Judged:
        lists = BlendLists.join([each for each, _ in parts])
        lists = lists.take(lists.keys.argsort(stable=True))
        return Judged(lists.keys.numpy(), lists.crossed_ndcg().numpy(), sum(count for _, count in parts))

    def _without_network(self, parts: Sequence[tuple[BlendLists, int]]) -> Judged:
        return self._judged([(lists.without_network(), count) for lists, count in parts])

    def _margin(self, error: float, served: float) -> float:
        return 0.0 if self.is_patient else max(_STANDARD_ERRORS_FOR_A_WINDOW * error, _LEAST_SHARE * served)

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
