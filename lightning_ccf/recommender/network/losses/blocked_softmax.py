"""The softmax loss's arithmetic, a block of targets at a time."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lightning_ccf.recommender.network.compiling import compiled, step_options
from lightning_ccf.recommender.network.model import RecommenderModel, with_ones
from lightning_ccf.recommender.network.products import dot_rows

# Logits held at a time: on a CPU few enough to stay in its cache.
_BLOCK_FLOATS = {"cpu": 2**19}
_DEVICE_BLOCK_FLOATS = 2**27
_ROW_MULTIPLE = 64
# Tensor cores want rows of a multiple of this many entries, and a vector with its bias has one too many.
_COLUMN_MULTIPLE = 8
LEFT_OUT = -1e30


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
        """Build it from `history` [B, L]: each event's column among the negatives, or M to leave it in."""
        count, length = history.shape
        steps = torch.arange(length, device=history.device, dtype=torch.float32).expand(count, length)
        first_seen = steps.new_full((count, negatives + 1), length).scatter_reduce_(1, history, steps, "amin")
        return cls(own, first_seen, flat_positions // length, (flat_positions % length).float())

    def changed(self, function: Callable[[Tensor], Tensor]) -> "LeftOut":
        """Apply `function` to each tensor that has an entry for each target."""
        return LeftOut(function(self.own), self.first_seen, function(self.chunks), function(self.positions))

    def flags(self) -> Tensor:
        """Flags [T, M] that are 1 where a target leaves a negative out, and else 0."""
        since = self.first_seen.index_select(0, self.chunks).le_(self.positions[:, None])
        if torch.compiler.is_compiling():
            # A comparison fuses with the softmax, and a scatter would not.
            return since.masked_fill(
                torch.arange(since.shape[1], device=since.device) == self.own[:, None], 1
            )[:, :-1]
        return since.scatter_(1, self.own[:, None], 1.0)[:, :-1]


def softmax_loss(
    model: RecommenderModel,
    states: Tensor,
    own: Tensor,
    negatives: Tensor,
    left_out: LeftOut,
    weights: Tensor,
) -> Tensor:
    """Sum the weighted losses log(e^own + sum_j e^s_j) - own, over the rows `negatives` [M, D + 1].

    With all items as negatives this is the full softmax. With sampled ones whose bias is lowered by log Q,
    their expected number of draws, the sum is an unbiased estimate of the full one.
    """
    if model.backbone.scores_by_dot_product():
        return _BlockedSoftmax.apply(with_ones(states), own, negatives, left_out, weights)

    def block_loss(block: slice) -> Tensor:
        logits = (
            model.score_all(states[block], negatives) + LEFT_OUT * left_out.changed(itemgetter(block)).flags()
        )
        return functional.softplus(logits.logsumexp(1) - own[block]) @ weights[block]

    size = max(1, 16 * _block_floats(states) // (len(negatives) * model.floats_per_score))
    blocks = (slice(start, start + size) for start in range(0, max(len(states), 1), size))
    return torch.stack([checkpoint(block_loss, block, use_reentrant=False) for block in blocks]).sum()


def _block_floats(like: Tensor) -> int:
    return _BLOCK_FLOATS.get(like.device.type, _DEVICE_BLOCK_FLOATS)


class _BlockedSoftmax(torch.autograd.Function):
    """The softmax loss of dot products. It finds the gradient in the forward pass, and so keeps no logits."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, own: Tensor, negatives: Tensor, left_out: LeftOut, weights: Tensor
    ) -> Tensor:
        (count, width), options = states.shape, step_options()
        # Padding, of weight 0, keeps the blocks to a few shapes, each of which costs a kernel.
        padding = -count % _ROW_MULTIPLE
        states = functional.pad(states, (0, 0, 0, padding))
        own, weights = (functional.pad(part, (0, padding)) for part in (own, weights))
        left_out = left_out.changed(lambda part: functional.pad(part, (0, padding)))
        if options.products is not None:
            columns = (0, -width % _COLUMN_MULTIPLE)
            states, negatives = (
                functional.pad(part, columns).to(options.products) for part in (states, negatives)
            )
        size = max(1, _block_floats(states) // len(negatives) // _ROW_MULTIPLE) * _ROW_MULTIPLE
        pulls, by_state = torch.empty_like(own), own.new_empty(states.shape)
        total, by_negative = own.new_zeros(()), own.new_zeros(negatives.T.shape)
        for start in range(0, len(states), size):
            block = slice(start, start + size)
            loss, pulls[block], by_state[block], pulled = compiled(_block, bool(options.compile))(
                states[block], own[block], negatives, left_out.changed(itemgetter(block)), weights[block]
            )
            total += loss
            by_negative += pulled
        ctx.save_for_backward(by_state[:count, :width], -pulls[:count], by_negative[:width].T)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream for gradient in ctx.saved_tensors), None, None


def _block(
    states: Tensor, own: Tensor, negatives: Tensor, left_out: LeftOut, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The block's loss, and its gradient by minus `own`, by `states` and by `negatives.T`."""
    logits = dot_rows(states, negatives).to(own.dtype).add_(left_out.flags(), alpha=LEFT_OUT)
    chances = logits.softmax(1)
    # The largest chance is e^(largest logit) / sum, and cannot underflow.
    margins = logits.amax(1) - chances.amax(1).log_() - own
    pulls, chances = margins.sigmoid() * weights, chances.to(states.dtype)
    by_state = dot_rows(chances, negatives.T) * pulls[:, None]
    by_negative = dot_rows((states * pulls[:, None]).to(states.dtype).T, chances.T)
    return (functional.softplus(margins) * weights).sum(), pulls, by_state, by_negative
