"""The `sampled_softmax` and `in_batch_softmax` losses: the softmax against a sample of the catalogue.

Among very many items, a sample holds any one of them only once in hundreds of steps. Its score climbs in
between, and Adam makes those small steps as long as the rare large one back. So `in_batch_softmax` takes half
of its negatives from other users' targets, the peers: an item is then pushed down for other users in the very
step in which it is pulled up for its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array
from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.blocked_softmax import LEFT_OUT
from lightning_ccf.recommender.network.losses.softmax import SharedNegatives, Softmax
from lightning_ccf.recommender.network.model import RecommenderModel, look_up

_POPULARITY_POWER = 0.75
_WEIGHTLESS = 1e4


@dataclass
class Peers(SharedNegatives):
    """Target t is in group t % G, and competes with the group's targets that are of other chunks and items.

    `chunks` and `peer_log_q` are [T]. The latter is the log of the expected draws of each target's item.
    """

    groups: int = 1
    chunks: Array = None
    peer_log_q: Array = None


class SampledSoftmax(Softmax):
    """Lowers each negative's score by log Q, which makes their sum estimate the full softmax's.

    Q is the item's expected number of draws, as a sampled item and as a peer together.
    """

    reads_every_item = False

    def draw(self, batch: SequenceBatch, draws: Draws) -> SharedNegatives:
        count = self._draws
        # All ranks draw the same. One draw from each equal slice of probability lowers the variance.
        quantiles = (np.arange(count) + uniform(draws.step_seed, np.arange(count))) / count
        negatives, repeats = np.unique(self._items_at(quantiles), return_counts=True)
        log_q = np.log(self._expected_draws(negatives, batch) / repeats).astype(np.float32)
        own, seen = (_columns(part.items, negatives, count) for part in (batch.targets, batch.events))
        # Repeats are merged; padding that weighs nothing keeps the shape the same at every step.
        padding = (0, count - len(negatives))
        log_q = np.pad(log_q, padding, constant_values=_WEIGHTLESS)
        shared = SharedNegatives(own, self._left_out(seen, count), np.pad(negatives, padding), log_q)
        if not self._has_peers:
            return shared
        of_peers = np.log(self._expected_draws(batch.targets.items, batch)).astype(np.float32)
        return Peers(**vars(shared), groups=self._groups(batch), chunks=_chunks(batch), peer_log_q=of_peers)

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        if not self._has_peers:
            return super().total(model, states, rows, batch)
        own_rows = look_up(rows, batch.targets.items)
        own = model.score_pairs(states, own_rows)
        with_peers = torch.logaddexp(own, _log_sum_of_peers(model, states, own_rows, batch))
        # The loss is log(e^own + peers + shared) - own, here in two parts.
        against_shared = self._against_shared(model, states, with_peers, rows, batch)
        return against_shared + (with_peers - own) @ batch.targets.weights

    def _negative_rows(self, rows: Tensor, drawn: SharedNegatives) -> Tensor:
        sampled = look_up(rows, drawn.items)
        return torch.cat([sampled[:, :-1], sampled[:, -1:] - drawn.log_q.unsqueeze(1)], 1)

    @property
    def _has_peers(self) -> bool:
        return self.config.name == "in_batch_softmax"

    @property
    def _draws(self) -> int:
        return -(-self.config.negatives // 2) if self._has_peers else self.config.negatives

    def _groups(self, batch: SequenceBatch) -> int:
        return max(1, round(len(batch.targets.items) / self._draws))

    @cached_property
    def _proposal(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each item's chance without peers, half by popularity and half uniform, and the running total."""
        popular = self.catalogue.events[: self.catalogue.trained] ** _POPULARITY_POWER
        chances = (popular / popular.sum() + 1 / len(popular)) / 2
        return chances, np.cumsum(chances)

    @cached_property
    def _all_likes(self) -> int:
        return max(int(np.asarray(self.catalogue.table["likes"]).sum()), 1)

    def _items_at(self, quantiles: NDArray[np.float64]) -> NDArray[np.int64]:
        if self._has_peers:
            # Peers come by popularity already, so the sample is uniform.
            return np.minimum(quantiles * self.catalogue.trained, self.catalogue.trained - 1).astype(np.int64)
        _, cumulative = self._proposal
        return np.searchsorted(cumulative, quantiles * cumulative[-1])

    def _expected_draws(self, items: NDArray[np.int64], batch: SequenceBatch) -> NDArray[np.float64]:
        if not self._has_peers:
            chances, _ = self._proposal
            return self._draws * chances[items]
        groups, chunks = self._groups(batch), _chunks(batch)
        group = np.arange(len(chunks)) % groups
        pairs = np.square(np.bincount(group)).sum() - np.square(np.bincount(chunks * groups + group)).sum()
        shares = np.asarray(self.catalogue.table["likes"])[items] / self._all_likes
        return self._draws / self.catalogue.trained + shares * pairs / max(len(chunks), 1)


def _log_sum_of_peers(
    model: RecommenderModel, states: Tensor, own_rows: Tensor, batch: SequenceBatch
) -> Tensor:
    """For each target [T], log(sum_j e^(s_j - log Q_j)) over its peers j."""
    peers = batch.negatives

    def grouped(values: Tensor, fill: float = 0) -> Tensor:
        """Deal values [T, ...] into the groups, as [G, n, ...]."""
        padding = values.new_full((-len(values) % peers.groups, *values.shape[1:]), fill)
        return torch.cat([values, padding]).unflatten(0, (-1, peers.groups)).transpose(0, 1)

    def is_shared(values: Tensor) -> Tensor:
        return (each := grouped(values)).unsqueeze(1) == each.unsqueeze(2)

    logits = model.score_all(grouped(states), grouped(own_rows))
    logits = logits - grouped(peers.peer_log_q, -LEFT_OUT).unsqueeze(1)
    logits = logits.masked_fill(is_shared(peers.chunks) | is_shared(batch.targets.items), LEFT_OUT)
    return logits.logsumexp(2).T.flatten()[: len(states)]


def _columns(items: NDArray[np.int64], sorted_negatives: NDArray[np.int64], absent: int) -> NDArray[np.int64]:
    place = np.minimum(np.searchsorted(sorted_negatives, items), len(sorted_negatives) - 1)
    return np.where(sorted_negatives[place] == items, place, absent)


def _chunks(batch: SequenceBatch) -> NDArray[np.int64]:
    """The chunk [T] of each target."""
    return batch.targets.positions // batch.events.items.shape[1]
