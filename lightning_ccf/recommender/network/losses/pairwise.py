"""Bayesian personalised ranking (Rendle et al. 2009)."""

from dataclasses import dataclass, field

from torch import Tensor
from torch.nn import functional

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.recommender.network.batching.batch import ITEMS, SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


@dataclass
class OwnNegatives(Arrays):
    items: Array = field(metadata=ITEMS)  # [T]


class Pairwise(Loss):
    """The loss -log sigmoid(s_target - s_negative), with one uniformly drawn negative for each target."""

    def draw(self, batch: SequenceBatch, draws: Draws) -> OwnNegatives:
        return OwnNegatives(draws.negatives(self.catalogue.trained, stream=1))

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        own = model.score_pairs(states, look_up(rows, batch.targets.items))
        negative = model.score_pairs(states, look_up(rows, batch.negatives.items))
        return functional.softplus(negative - own) @ batch.targets.weights
