"""Ranking metrics for torchmetrics. Their states are sums, so they merge exactly and never grow.

`relevant` [users, K] says which places of each ranked list hold a target, and `positives` [users] how many
targets the user has in all. Users with none are left out. `items` [users, K] are the lists, padded with -1.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


def ndcg(relevant: Tensor, positives: Tensor, k: int) -> Tensor:
    """sum over hits of 1 / log2(1 + rank), over the same for a list with all targets first."""
    discounts = 1 / torch.log2(torch.arange(2, k + 2, dtype=torch.float64, device=relevant.device))
    hits = relevant[:, :k].double()
    return hits @ discounts[: hits.shape[1]] / discounts.cumsum(0)[positives.clamp(1, k) - 1]


def hit_rate(relevant: Tensor, positives: Tensor, k: int) -> Tensor:
    """1 if the top k hold any target."""
    return relevant[:, :k].bool().any(1).double()


def recall(relevant: Tensor, positives: Tensor, k: int) -> Tensor:
    """The share of the user's targets that are in the top k."""
    return relevant[:, :k].double().sum(1) / positives.clamp(min=1)


def reciprocal_rank(relevant: Tensor, positives: Tensor, k: int) -> Tensor:
    """1 / the first target's rank, or 0 if the top k hold none."""
    hits = relevant[:, :k].double()
    return (hits / torch.arange(1, hits.shape[1] + 1, device=hits.device)).amax(1)


class _Summed(Metric):
    """One summed state. Its name says what it sums: a MetricCollection ties together metrics whose states
    look alike after the first batch, and must do so only where they really are the same.
    """

    full_state_update = False
    is_differentiable = False
    higher_is_better: bool | None = True

    def __init__(self, name: str, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(**options)
        self._state_name = name
        self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    @property
    def sums(self) -> Tensor:
        return getattr(self, self._state_name)


class _MeanOverUsers(_Summed):
    per_user: Callable[[Tensor, Tensor, int], Tensor]

    def __init__(self, k: int = 10, **options: Any) -> None:
        super().__init__(f"{type(self).__name__.lower()}_at_{k}", (2,), **options)
        self.k = k

    def update(self, relevant: Tensor, positives: Tensor) -> None:
        counted = (positives > 0).double()
        self.sums.add_(torch.stack([self.per_user(relevant, positives, self.k) @ counted, counted.sum()]))

    def compute(self) -> Tensor:
        return self.sums[0] / self.sums[1].clamp(min=1)


class NDCG(_MeanOverUsers):
    per_user = staticmethod(ndcg)


class HitRate(_MeanOverUsers):
    per_user = staticmethod(hit_rate)


class Recall(_MeanOverUsers):
    per_user = staticmethod(recall)


class MRR(_MeanOverUsers):
    per_user = staticmethod(reciprocal_rank)


class _Exposure(_Summed):
    def __init__(self, catalogue_size: int, k: int = 10, **options: Any) -> None:
        super().__init__(f"exposure_at_{k}", (catalogue_size,), **options)
        self.k = k

    def update(self, items: Tensor, times: Tensor | int = 1) -> None:
        """`items` are lists [users, k], and `times` [users, 1] says how often each was shown."""
        shown = items[:, : self.k]
        self.sums.index_add_(0, shown.clamp(min=0).flatten(), ((shown >= 0) * times).double().flatten())


class Coverage(_Exposure):
    """The share of the catalogue that is in anyone's top k."""

    def compute(self) -> Tensor:
        return (self.sums > 0).double().mean()


class ExposureGini(_Exposure):
    """sum_ij |e_i - e_j| / (2 n sum e) over the items' exposures: 0 when all are shown equally."""

    higher_is_better = False

    def compute(self) -> Tensor:
        exposure, count = self.sums.sort().values, len(self.sums)
        steps = 2 * torch.arange(1, count + 1, dtype=torch.float64, device=exposure.device) - count - 1
        return steps @ exposure / (count * exposure.sum().clamp(min=1))


class LongTailShare(_Exposure):
    """The share of top-k places that go to items past the first `head`, with items numbered by popularity."""

    higher_is_better = None

    def __init__(self, catalogue_size: int, head: int, k: int = 10, **options: Any) -> None:
        super().__init__(catalogue_size, k, **options)
        self.head = head

    def compute(self) -> Tensor:
        return self.sums[self.head :].sum() / self.sums.sum().clamp(min=1)


class AUC(_Summed):
    """The chance that a liked row outscores a disliked one, a tie counting half, over all users' rows.

    Scores fall in 65,536 bins, 3e-5 wide near 0 and 0.004 near 10, and those in one bin count as tied.
    """

    BINS = 2**16

    def __init__(self, **options: Any) -> None:
        super().__init__("scores_by_label", (2, self.BINS), **options)

    def update(self, scores: Tensor, liked: Tensor) -> None:
        squashed = torch.nn.functional.softsign(scores.double().nan_to_num(nan=-1e30).clamp(-1e30, 1e30))
        bins = ((squashed + 1) * (self.BINS / 2)).long().clamp(max=self.BINS - 1)
        self.sums.view(-1).index_add_(0, liked.long() * self.BINS + bins, torch.ones_like(squashed))

    def compute(self) -> Tensor:
        disliked, liked = self.sums
        pairs = liked.sum() * disliked.sum()
        return torch.where(pairs > 0, liked @ (disliked.cumsum(0) - disliked / 2) / pairs, 0.5)
