"""Ranking losses. Each returns the weighted sum over T targets, so that ranks can add theirs up."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

# Logits held at a time: on a CPU few enough to stay in its cache.
_BLOCK_FLOATS = {"cpu": 2**18}
_DEVICE_BLOCK_FLOATS = 2**27


def pairwise_loss(own: Tensor, rival: Tensor, weights: Tensor) -> Tensor:
    """-log sigmoid(s_target - s_rival) (BPR)."""
    return functional.softplus(rival - own) @ weights


def pointwise_loss(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy of sigmoid(s) against liked (1) or disliked (0)."""
    return functional.binary_cross_entropy_with_logits(scores, labels, weights, reduction="sum")


def sampled_softmax_loss(own: Tensor, sampled: Tensor, own_negative: Tensor, weights: Tensor) -> Tensor:
    """log(e^s_target + sum_j e^(s_j - log Q_j)) - s_target, with Q_j the expected draws of item j.

    `sampled` [T, M] has the correction applied. The column `own_negative` [T] is the target itself and is
    left out (-1 for none), which makes the sum an unbiased estimate of the one over all other items.
    """
    is_own = own_negative.unsqueeze(1) == torch.arange(sampled.shape[1], device=sampled.device)
    others = sampled.masked_fill(is_own, torch.finfo(sampled.dtype).min).logsumexp(1)
    return functional.softplus(others - own) @ weights


def softmax_loss(states: Tensor, rows: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """log sum_j e^s_j - s_target for s = states @ rows', without ever holding all the logits."""
    return _BlockedSoftmax.apply(states, rows, targets, weights)


def softmax_loss_of(
    score: Callable[[Tensor], Tensor], floats_per_state: int, states: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """The same for any score of states [N, D] against all items; blocks are scored again on the way back."""

    def block_loss(block: Tensor, own: Tensor, weight: Tensor) -> Tensor:
        return functional.cross_entropy(score(block), own, reduction="none") @ weight

    size = max(1, 16 * _block_floats(states) // floats_per_state)
    blocks = zip(states.split(size), targets.split(size), weights.split(size), strict=True)
    return torch.stack([checkpoint(block_loss, *block, use_reentrant=False) for block in blocks]).sum()


def _block_floats(like: Tensor) -> int:
    return _BLOCK_FLOATS.get(like.device.type, _DEVICE_BLOCK_FLOATS)


class _BlockedSoftmax(torch.autograd.Function):
    """The gradient of the logits is softmax minus one-hot, so each block's is used up as soon as it is made."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, rows: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        weighted = states * weights.unsqueeze(1)
        own_rows = rows.index_select(0, targets)
        by_state, by_row = -own_rows, torch.zeros_like(rows).index_add_(0, targets, weighted, alpha=-1)
        normalisers = torch.empty_like(weights)
        size = max(64, _block_floats(states) // len(rows))
        for start in range(0, len(states), size):
            block = slice(start, start + size)
            logits = states[block] @ rows.T
            chances = logits.softmax(1)
            # The largest chance is e^(largest logit) / Z, and cannot underflow.
            torch.sub(logits.amax(1), chances.amax(1).log_(), out=normalisers[block])
            by_state[block].addmm_(chances, rows)
            by_row.addmm_(chances.T, weighted[block])
        ctx.save_for_backward(by_state.mul_(weights.unsqueeze(1)), by_row)
        return (normalisers - (states * own_rows).sum(1)) @ weights

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        by_state, by_row = ctx.saved_tensors
        return by_state * upstream, by_row * upstream, None, None
