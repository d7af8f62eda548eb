"""Ranking during training when each rank holds a share of the items. All ranks take every block of users."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.ranks import gathered
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.early_exit import top_items_or_misses
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.network_scorer import NetworkScores


class RowsAcrossRanks:
    """Stands in for the tensor of all items' rows [items, D + 1], as far as a scorer uses that."""

    @torch.no_grad()
    def __init__(self, model: RecommenderModel) -> None:
        self._share = share = model.share
        self._own = model.item_rows(slice(share.rank, None, share.ranks), model.table)
        self.shape, self.device = (len(model.features), self._own.shape[1]), self._own.device

    def __getitem__(self, items: Tensor) -> Tensor:
        """The rows of items that this rank owns."""
        return self._own.index_select(0, items.to(self.device) // self._share.ranks)

    def index_select(self, _: int, items: Tensor) -> Tensor:
        """The rows of any items. All ranks must ask for the same."""
        wanted, places = items.unique(return_inverse=True)
        rows, mine = self._own.new_zeros(len(wanted), self.shape[1]), self._share.owns(wanted)
        rows[mine] = self[wanted[mine]]
        torch.distributed.all_reduce(rows)
        return rows.index_select(0, places)

    def top_items(
        self, scores: NetworkScores, size: int, k: int, hidden: Pairs, watched: Pairs
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """What `top_items_or_misses` gives for the whole catalogue, by merging each rank's top `k`."""
        found, values, own_scores = top_items_or_misses(
            scores, size, k, hidden, self._share.of(np.arange(size)), watched=watched
        )
        missing = ((0, 0), (0, k - found.shape[1]))
        items, top = (
            gathered(torch.from_numpy(np.pad(part, missing, constant_values=fill))).transpose(0, 1).flatten(1)
            for part, fill in ((found, -1), (values, -math.inf))
        )
        top, kept = top.topk(min(k, size), dim=1)
        watched_scores = gathered(torch.from_numpy(own_scores)).amax(0)
        return items.gather(1, kept).numpy(), top.numpy(), watched_scores.numpy()
