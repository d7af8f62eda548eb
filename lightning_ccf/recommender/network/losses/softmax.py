"""Cross-entropy of the target against the whole catalogue."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.recommender.network.batching.batch import ITEMS, SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.losses.blocked_softmax import InBatch, LeftOut, softmax_loss
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


@dataclass
class SharedNegatives(Arrays):
    """The M items that all targets compete with: `items` [M], or without them every trained item.

    `own_columns` [T] and `seen_columns` [B, L] are the places among the M of the targets and of the
    histories' events, or M where there is none. `log_q` [M] is the log of each one's expected draws.
    """

    own_columns: Array
    seen_columns: Array
    items: Array = field(default=None, metadata=ITEMS)
    log_q: Array = None


class Softmax(Loss):
    """The loss log(sum_j e^s_j) - s_target, over the items j that could be recommended after the history."""

    is_softmax = True
    reads_every_item = True

    def draw(self, batch: SequenceBatch, draws: Draws) -> SharedNegatives:
        return SharedNegatives(
            batch.targets.items, self._left_out(batch.events.items, self.catalogue.trained)
        )

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        targets, drawn = batch.targets, batch.negatives
        own_rows, shared = look_up(rows, targets.items), self._shared_rows(rows, drawn)
        own, in_batch = model.score_pairs(states, own_rows), self._in_batch(own_rows, drawn)
        left_out = LeftOut.of(
            drawn.own_columns, drawn.seen_columns, targets.positions, targets.items, len(shared)
        )
        return softmax_loss(model, states, own, shared, left_out, targets.weights, in_batch)

    def _shared_rows(self, rows: Tensor, drawn: SharedNegatives) -> Tensor:
        return rows

    def _in_batch(self, own_rows: Tensor, drawn: SharedNegatives) -> InBatch | None:
        return None

    def _left_out(self, seen_columns: NDArray[np.int64], count: int) -> NDArray[np.int64]:
        # Where seen items never compete in a ranking, learning to push them down would be wasted.
        return seen_columns if self.exclude_seen else np.full_like(seen_columns, count)
