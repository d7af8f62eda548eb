"""What the parts of one training step share."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from lightning_ccf.recommender.network.batching.batch import Events, SequenceBatch
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


@dataclass(frozen=True)
class Step:
    """The batch's items index `rows` [items, D + 1], and its masks the fixed table `masks` [POOL_ROWS, D].

    `noise` [POOL_ROWS + 1, D] is a fixed table of standard normal rows, and a last one of zeros.
    """

    model: RecommenderModel
    batch: SequenceBatch
    rows: Tensor
    masks: Tensor
    noise: Tensor

    def embed(self, events: Events) -> Tensor:
        """[B, L, D], after dropout."""
        return self.model.embed(self.rows, events.items, events.fields) * look_up(self.masks, events.masks)

    @cached_property
    def state_masks(self) -> Tensor:
        """[T, D]: the dropout of the targets' states, which their counterfactual states share."""
        return look_up(self.masks, self.batch.targets.masks)
