"""The base class of ranking losses."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.config import LossConfig
from lightning_ccf.recommender.network.model import RecommenderModel


class Loss(ABC):
    """A ranking loss, which has no parameters of its own.

    `weights` and `draw` run in NumPy where batches are made, and `total` runs in the step.
    `exclude_seen` says that a history's own items will be left out of its ranking.
    """

    # Whether disliked events are targets too. Item biases then start at 0, and not at log popularity.
    learns_from_dislikes = False
    # Whether a softmax over the catalogue turns scores into probabilities; otherwise a sigmoid does.
    is_softmax = False
    # Whether a step reads every item's row, which rules out a sparse table.
    reads_every_item = False
    # Whether targets are weighted by inverse propensity even without `loss.ips`.
    always_weighted = False

    def __init__(self, config: LossConfig, catalogue: Catalogue, exclude_seen: bool) -> None:
        self.config, self.catalogue, self.exclude_seen = config, catalogue, exclude_seen

    def weights(self, items: NDArray[np.int64], propensities: NDArray[Any] | None) -> NDArray[np.float32]:
        """Each target's weight [T]: 1, or under `loss.ips` its clipped inverse propensity."""
        if not (self.config.ips or self.always_weighted):
            return np.ones(len(items), np.float32)
        chances = self.catalogue.propensities(items, self.config.propensity_power)
        if propensities is not None:
            chances = np.where(np.isnan(propensities), chances, propensities)
        return (1 / np.maximum(chances, self.config.propensity_floor)).astype(np.float32)

    def draw(self, batch: SequenceBatch, draws: Draws) -> Any:
        """Draw `batch.negatives`: None, or an `Arrays` whose items are declared with `ITEMS`."""
        return None

    @abstractmethod
    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        """The sum over the T targets of `batch.targets.weights` times each one's loss.

        `states` [T, D] are those of the targets' histories. The batch's items index `rows` [items, D + 1].
        """
