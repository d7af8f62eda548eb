"""The loss for logs in which what matters is whether a shown item is liked."""

from torch import Tensor
from torch.nn import functional

from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


class Pointwise(Loss):
    """Cross-entropy of sigmoid(s_target) against liked (1) or disliked (0)."""

    learns_from_dislikes = True

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        targets = batch.targets
        scores = model.score_pairs(states, look_up(rows, targets.items))
        return functional.binary_cross_entropy_with_logits(
            scores, targets.liked, targets.weights, reduction="sum"
        )
