"""The `sampled_softmax` and `in_batch_softmax` losses: the softmax against a sample of the catalogue.

Among very many items, a sample holds any one of them only once in hundreds of steps. Its score climbs in
between, and Adam makes those small steps as long as the rare large one back. So `in_batch_softmax` takes half
of its negatives from other users' targets, the peers: an item is then pushed down for other users in the very
step in which it is pulled up for its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lightning_ccf.core.batches import Array
from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.blocked_softmax import InBatch
from lightning_ccf.recommender.network.losses.softmax import SharedNegatives, Softmax
from lightning_ccf.recommender.network.model import look_up

_POPULARITY_POWER = 0.75
_WEIGHTLESS = 1e4


@dataclass
class Peers(SharedNegatives):
    """Target t is in group t % G, and competes with the group's targets that are of other chunks and items.

    `peer_log_q` [T] is the log of the expected draws of each target's item.
    """

    groups: int = 1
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
        return Peers(**vars(shared), groups=self._groups(batch), peer_log_q=of_peers)

    def _shared_rows(self, rows: Tensor, drawn: SharedNegatives) -> Tensor:
        return _lowered(look_up(rows, drawn.items), drawn.log_q)

    def _in_batch(self, own_rows: Tensor, drawn: SharedNegatives) -> InBatch | None:
        return (
            InBatch(drawn.groups, _lowered(own_rows, drawn.peer_log_q)) if isinstance(drawn, Peers) else None
        )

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


def _lowered(rows: Tensor, log_q: Tensor) -> Tensor:
    return rows - functional.pad(log_q[:, None], (rows.shape[1] - 1, 0))


def _columns(items: NDArray[np.int64], sorted_negatives: NDArray[np.int64], absent: int) -> NDArray[np.int64]:
    place = np.minimum(np.searchsorted(sorted_negatives, items), len(sorted_negatives) - 1)
    return np.where(sorted_negatives[place] == items, place, absent)


def _chunks(batch: SequenceBatch) -> NDArray[np.int64]:
    """The chunk [T] of each target."""
    return batch.targets.positions // batch.events.items.shape[1]
