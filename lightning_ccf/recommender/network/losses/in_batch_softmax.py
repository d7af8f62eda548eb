"""The softmax loss against other users' targets in the batch, and a few items that are drawn uniformly.

Among very many items, a sample holds any one of them only once in hundreds of steps. Its score climbs in
between, and Adam makes those small steps as long as the rare large one back. Here an item is pushed down
for other users in the very step in which it is pulled up for its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.blocked_softmax import LEFT_OUT
from lightning_ccf.recommender.network.losses.sampled_softmax import SampledSoftmax
from lightning_ccf.recommender.network.losses.softmax import SharedNegatives
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


@dataclass
class Peers(SharedNegatives):
    """Target t is in group t % G, and competes with the group's targets that are of other chunks and items.

    `chunks` and `peer_log_q` are [T]. The latter is the log of the expected draws of each target's item.
    """

    groups: int = 1
    chunks: Array = None
    peer_log_q: Array = None


class InBatchSoftmax(SampledSoftmax):
    """Half of `loss.negatives` are peers. Q counts an item's expected draws of both kinds together."""

    def draw(self, batch: SequenceBatch, draws: Draws) -> Peers:
        log_q = np.log(self._expected_draws(batch.targets.items, batch)).astype(np.float32)
        shared = vars(super().draw(batch, draws))
        return Peers(**shared, groups=self._groups(batch), chunks=_chunks(batch), peer_log_q=log_q)

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        targets, peers = batch.targets, batch.negatives

        def grouped(values: Tensor, fill: float = 0) -> Tensor:
            """[T, ...] to [G, n, ...]."""
            padding = values.new_full((-len(values) % peers.groups, *values.shape[1:]), fill)
            return torch.cat([values, padding]).unflatten(0, (-1, peers.groups)).transpose(0, 1)

        def is_shared(values: Tensor) -> Tensor:
            return (each := grouped(values)).unsqueeze(1) == each.unsqueeze(2)

        own_rows = look_up(rows, targets.items)
        own = model.score_pairs(states, own_rows)
        logits = model.score_all(grouped(states), grouped(own_rows))
        logits = logits - grouped(peers.peer_log_q, -LEFT_OUT).unsqueeze(1)
        logits = logits.masked_fill(is_shared(peers.chunks) | is_shared(targets.items), LEFT_OUT)
        with_peers = torch.logaddexp(own, logits.logsumexp(2).T.flatten()[: len(own)])
        # log(e^own + peers + shared) - own, in two parts.
        return (
            self._against_shared(model, states, with_peers, rows, batch)
            + (with_peers - own) @ targets.weights
        )

    @property
    def _draws(self) -> int:
        return -(-self.config.negatives // 2)

    @cached_property
    def _all_likes(self) -> int:
        return max(int(np.asarray(self.catalogue.table["likes"]).sum()), 1)

    def _groups(self, batch: SequenceBatch) -> int:
        return max(1, round(len(batch.targets.items) / self._draws))

    def _items_at(self, quantiles: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.minimum(quantiles * self.catalogue.trained, self.catalogue.trained - 1).astype(np.int64)

    def _expected_draws(self, items: NDArray[np.int64], batch: SequenceBatch) -> NDArray[np.float64]:
        groups, chunks = self._groups(batch), _chunks(batch)
        group = np.arange(len(chunks)) % groups
        pairs = np.square(np.bincount(group)).sum() - np.square(np.bincount(chunks * groups + group)).sum()
        shares = np.asarray(self.catalogue.table["likes"])[items] / self._all_likes
        return self._draws / self.catalogue.trained + shares * pairs / max(len(chunks), 1)


def _chunks(batch: SequenceBatch) -> NDArray[np.int64]:
    """[T]: the chunk of each target."""
    return batch.targets.positions // batch.events.items.shape[1]
