"""The softmax loss's arithmetic, a block of targets at a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lightning_ccf.recommender.nn.model import RecommenderModel, with_ones
from lightning_ccf.recommender.nn.products import dot_rows

# Logits held at a time: on a CPU few enough to stay in its cache.
_BLOCK_FLOATS = {"cpu": 2**19}
_DEVICE_BLOCK_FLOATS = 2**27
_ROW_MULTIPLE = 64
_LEFT_OUT = -1e30


class LeftOut(NamedTuple):
    """The negatives that a target does not compete with: itself, and those that its history holds already.

    `own` [T] is the target's column among the M negatives, or M. `first_seen` [B, M + 1] is each one's
    first position in each chunk. `chunks` and `positions` [T] say where the targets' histories end.
    """

    own: Tensor
    first_seen: Tensor
    chunks: Tensor
    positions: Tensor

    @classmethod
    def of(cls, own: Tensor, history: Tensor, flat_positions: Tensor, negatives: int) -> "LeftOut":
        """`history` [B, L] is each event's column among the negatives, or M to leave it in."""
        count, length = history.shape
        steps = torch.arange(length, device=history.device, dtype=torch.float32).expand(count, length)
        first_seen = steps.new_full((count, negatives + 1), length).scatter_reduce_(1, history, steps, "amin")
        return cls(own, first_seen, flat_positions // length, (flat_positions % length).float())

    def of_targets(self, rows: slice) -> Tensor:
        """[targets, M]: 1 where left out, else 0."""
        since = self.first_seen.index_select(0, self.chunks[rows]).le_(self.positions[rows, None])
        return since.scatter_(1, self.own[rows, None], 1.0)[:, :-1]


def softmax_loss(
    model: RecommenderModel,
    states: Tensor,
    own: Tensor,
    negatives: Tensor,
    left_out: LeftOut,
    weights: Tensor,
) -> Tensor:
    """log(e^own + sum_j e^s_j) - own, over the rows `negatives` [M, D + 1], without ever holding all logits.

    With all items as negatives this is the full softmax. With sampled ones whose bias is lowered by log Q,
    their expected number of draws, the sum is an unbiased estimate of the full one.
    """
    if model.backbone.scores_by_dot_product():
        return _BlockedSoftmax.apply(with_ones(states), own, negatives, left_out, weights)

    def block_loss(block: slice) -> Tensor:
        logits = model.score_all(states[block], negatives) + _LEFT_OUT * left_out.of_targets(block)
        return functional.softplus(logits.logsumexp(1) - own[block]) @ weights[block]

    size = max(1, 16 * _block_floats(states) // (len(negatives) * model.floats_per_score))
    blocks = (slice(start, start + size) for start in range(0, max(len(states), 1), size))
    return torch.stack([checkpoint(block_loss, block, use_reentrant=False) for block in blocks]).sum()


def _block_floats(like: Tensor) -> int:
    return _BLOCK_FLOATS.get(like.device.type, _DEVICE_BLOCK_FLOATS)


class _BlockedSoftmax(torch.autograd.Function):
    """The logits' gradient is their softmax, so each block of them is used up as soon as it is made."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, own: Tensor, negatives: Tensor, left_out: LeftOut, weights: Tensor
    ) -> Tensor:
        count = len(states)
        # Padding, of weight 0, keeps the blocks to a few shapes, each of which costs a kernel.
        padding = -count % _ROW_MULTIPLE
        states = functional.pad(states, (0, 0, 0, padding))
        own, weights = (functional.pad(part, (0, padding)) for part in (own, weights))
        by_state, by_negative = (
            torch.empty_like(states),
            negatives.new_zeros(negatives.shape[1], len(negatives)),
        )
        margins, pulls = torch.empty_like(own), torch.empty_like(own)
        size = max(1, _block_floats(states) // len(negatives) // _ROW_MULTIPLE) * _ROW_MULTIPLE
        for start in range(0, len(states), size):
            block = slice(start, start + size)
            logits = dot_rows(states[block], negatives)
            logits[: count - start].add_(left_out.of_targets(block), alpha=_LEFT_OUT)
            chances = logits.softmax(1)
            # The largest chance is e^(largest logit) / sum, and cannot underflow.
            margins[block] = logits.amax(1) - chances.amax(1).log_() - own[block]
            pulls[block] = margins[block].sigmoid() * weights[block]
            by_state[block] = dot_rows(chances, negatives.T)
            by_negative += dot_rows((states[block] * pulls[block, None]).T, chances.T)
        ctx.save_for_backward((by_state * pulls.unsqueeze(1))[:count], -pulls[:count], by_negative.T)
        return functional.softplus(margins) @ weights

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream for gradient in ctx.saved_tensors), None, None
