"""Fits the few weights by which the network's score joins the ranker's, on lists that neither has learned."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.ranker import blended, list_loss
from lightning_ccf.recommender.ranking.training.lists import IDEAL, PADDING

# In lists: how firmly a weight is held to 0, and how much more one that follows the user.
_RIDGE, _CONTEXT_RIDGE = 2.0, 10.0
_ITERATIONS = 25
_MOST_LISTS = 3000


@dataclass(frozen=True)
class BlendLists:
    """L requests with a liked item among their n candidates, as `Ranker.terms` and `.context` give them.

    `gains` and `log_weights` [L, n] are as in `list_loss`, and `keys` [L] stand for the users.
    """

    terms: Tensor
    context: Tensor
    gains: Tensor
    log_weights: Tensor
    keys: Tensor

    @classmethod
    def of(cls, batch: EvalBatch, items: NDArray[np.int64], terms: Tensor, context: Tensor) -> "BlendLists":
        likes = batch.held_out.only(batch.held_out.liked)
        is_liked = np.isin(Pairs(np.arange(len(items))[:, None], items).codes(), Pairs.of(likes).codes())
        gains = is_liked / IDEAL[np.diff(likes.offsets).clip(max=LIST_LENGTH), None]
        arrays = (
            gains,
            np.float32(PADDING) * (items < 0),
            (batch.history.keys >> np.uint64(1)).astype(np.int64),
        )
        return cls(terms, context, *map(torch.from_numpy, arrays)).take(
            torch.from_numpy(is_liked.any(axis=1))
        )

    @classmethod
    def join(cls, parts: Sequence["BlendLists"]) -> "BlendLists":
        return cls(*(torch.cat([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def take(self, rows: Tensor) -> "BlendLists":
        return BlendLists(*(getattr(self, each.name)[rows] for each in fields(self)))

    def without_network(self) -> "BlendLists":
        """The control, since weighing the other terms anew gains on these lists too."""
        return replace(self, terms=self.terms.index_fill(2, torch.tensor(1), 0))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fitted(self) -> Tensor:
        """The blend [terms, contexts] with the least loss and ridge penalty."""
        # Lists come in the order of the users' hashes.
        lists = self.take(torch.arange(min(len(self.keys), _MOST_LISTS)))
        blend = torch.zeros(lists.terms.shape[2], lists.context.shape[1], requires_grad=True)
        ridge = torch.tensor([_RIDGE, *[_CONTEXT_RIDGE] * (blend.shape[1] - 1)])
        gains = lists.gains / lists.gains.sum(1, keepdim=True).clamp(min=1)
        gains = gains / gains.sum(1).mean()
        optimizer = torch.optim.LBFGS([blend], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = list_loss(blended(lists.terms, lists.context, blend), gains, lists.log_weights)
            (mean := (total + (ridge * blend**2).sum()) / len(gains)).backward()
            return mean

        if len(gains):
            optimizer.step(loss)
        return blend.detach()

    def ndcg(self, blend: Tensor) -> Tensor:
        """Each list's NDCG@10 [L] under the blend."""
        scores = blended(self.terms, self.context, blend)
        top = (scores + self.log_weights).topk(min(LIST_LENGTH, scores.shape[1])).indices
        return self.gains.gather(1, top) @ (1 / torch.arange(2.0, 2 + top.shape[1]).log2())

    def crossed_ndcg(self) -> Tensor:
        """As `ndcg`, for each half of the users under the blend that the other half gives."""
        values = torch.zeros(len(self.keys))
        for half in (self.keys % 2 == 0, self.keys % 2 == 1):
            values[half] = self.take(half).ndcg(self.take(~half).fitted())
        return values
