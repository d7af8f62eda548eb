"""The softmax loss's arithmetic, a block of targets at a time.

The targets are dealt into G groups of n, each of which has m negatives: the M that all share and, with
in-batch negatives, the group's own n targets.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lightning_ccf.recommender.network.compiling import compiled, step_options
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.products import ROW_MULTIPLE, dot_rows

# Logits held at a time: on a CPU few enough to stay in its cache.
_BLOCK_FLOATS = {"cpu": 2**17}
_DEVICE_BLOCK_FLOATS = 2**27
_LEFT_OUT = -1e30
# Logits are in bits, since a CPU takes powers of 2 four times as fast as powers of e.
_BITS_PER_NAT = 1 / math.log(2)

Block = tuple[slice, slice]


class LeftOut(NamedTuple):
    """The negatives that a target does not compete with: itself, and those that its history holds already.

    `first_seen` [B, M + 1] is each shared negative's first position in each chunk. The others have an entry
    for each target: `own` is its column among the M, or M; `chunks` and `positions` say where its history
    ends. Among a group's own targets, it leaves out those with its chunk or its item.
    """

    first_seen: Tensor
    own: Tensor
    chunks: Tensor
    positions: Tensor
    items: Tensor

    @classmethod
    def of(
        cls, own: Tensor, history: Tensor, flat_positions: Tensor, items: Tensor, shared: int
    ) -> "LeftOut":
        """Build it from `history` [B, L]: each event's column among the negatives, or M to leave it in."""
        count, length = history.shape
        steps = torch.arange(length, device=history.device, dtype=torch.float32).expand(count, length)
        first_seen = steps.new_full((count, shared + 1), length).scatter_reduce_(1, history, steps, "amin")
        return cls(first_seen, own, flat_positions // length, (flat_positions % length).float(), items)

    def within(self, block: Block) -> "LeftOut":
        return LeftOut(self.first_seen, *(part[block] for part in self[1:]))

    def applied_to(self, logits: Tensor) -> Tensor:
        """Lower the `logits` [g, n, m] of these negatives, in place."""
        shared = self.first_seen.shape[1] - 1
        flags = functional.embedding(self.chunks, self.first_seen).le_(self.positions[..., None])
        if torch.compiler.is_compiling():
            # A comparison fuses with the softmax, and a scatter would not.
            flags = flags.masked_fill(torch.arange(shared + 1, device=flags.device) == self.own[..., None], 1)
        else:
            flags.scatter_(2, self.own[..., None], 1.0)
        logits[..., :shared].add_(flags[..., :-1], alpha=_LEFT_OUT)
        for keys in (self.chunks, self.items) if logits.shape[2] > shared else ():
            # As floats, comparisons take a fraction of the time. A step reads far fewer than 2^24 rows.
            each = keys.float()
            same = each[:, None].repeat(1, each.shape[1], 1).eq_(each[..., None])
            logits[..., shared:].add_(same, alpha=_LEFT_OUT)
        return logits


class InBatch(NamedTuple):
    """The targets as negatives, with their `rows` [T, D + 1]. Target t is in group t % `groups`."""

    groups: int
    rows: Tensor


def softmax_loss(
    model: RecommenderModel,
    states: Tensor,
    own: Tensor,
    shared: Tensor,
    left_out: LeftOut,
    weights: Tensor,
    in_batch: InBatch | None = None,
) -> Tensor:
    """Sum the weighted losses log(e^own + sum_j e^s_j) - own, over the rows `shared` [M, D + 1] and peers.

    With all items as negatives this is the full softmax. With sampled ones whose bias is lowered by log Q,
    their expected number of draws, the sum is an unbiased estimate of the full one.
    """
    groups = in_batch.groups if in_batch else 1
    padding = -max(len(states), 1) % (groups * ROW_MULTIPLE) + (not len(states))

    def dealt(values: Tensor, fill: float = 0) -> Tensor:
        """[T, ...] to [G, n, ...]. The padding has no weight."""
        padded = functional.pad(values, (0, 0) * (values.dim() - 1) + (0, padding), value=fill)
        return padded.unflatten(0, (-1, groups)).transpose(0, 1)

    vectors, biases = shared[None, :, :-1], shared[None, :, -1]
    if in_batch:
        vectors = torch.cat([vectors.expand(groups, -1, -1), dealt(in_batch.rows[:, :-1])], 1)
        biases = torch.cat([biases.expand(groups, -1), dealt(in_batch.rows[:, -1], _LEFT_OUT)], 1)
    states, own, weights = map(dealt, (states, own, weights))
    left_out = LeftOut(left_out.first_seen, *map(dealt, left_out[1:]))
    if model.backbone.scores_by_dot_product():
        return _BlockedSoftmax.apply(states, own, vectors, biases, left_out, weights)

    def block_loss(block: Block) -> Tensor:
        logits = model.backbone.score(states[block], vectors[block[0]]) + biases[block[0], None]
        margins = left_out.within(block).applied_to(logits).logsumexp(2) - own[block]
        return (functional.softplus(margins) * weights[block]).sum()

    blocks = _blocks(own, vectors.shape[1] * max(1, model.floats_per_score // 16), bool(in_batch))
    return torch.stack([checkpoint(block_loss, block, use_reentrant=False) for block in blocks]).sum()


def _blocks(own: Tensor, floats_per_target: int, has_peers: bool) -> Iterator[Block]:
    """Divide the targets [G, n] into whole groups, or else their only group into runs."""
    (groups, count), most = own.shape, _BLOCK_FLOATS.get(own.device.type, _DEVICE_BLOCK_FLOATS)
    rows = count if has_peers else max(1, most // floats_per_target // ROW_MULTIPLE) * ROW_MULTIPLE
    together = max(1, most // (count * floats_per_target))
    for group, row in product(range(0, groups, together), range(0, count, rows)):
        yield slice(group, group + together), slice(row, row + rows)


class _BlockedSoftmax(torch.autograd.Function):
    """The softmax loss of dot products. It finds the gradient in the forward pass, and so keeps no logits."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        own: Tensor,
        vectors: Tensor,
        biases: Tensor,
        left_out: LeftOut,
        weights: Tensor,
    ) -> Tensor:
        options = step_options()
        states, vectors, biases = (
            part.to(options.products or own.dtype).contiguous()
            for part in (states, vectors * _BITS_PER_NAT, biases * _BITS_PER_NAT)
        )
        total, by_state, pulls = own.new_zeros(()), own.new_empty(states.shape), own.new_empty(own.shape)
        by_vector, by_bias = own.new_zeros(vectors.mT.shape), own.new_zeros(biases.shape)
        has_peers = vectors.shape[1] >= left_out.first_seen.shape[1]
        for block in _blocks(own, vectors.shape[1], has_peers):
            groups = block[0]
            loss, pulls[block], by_state[block], *pulled = compiled(_block, bool(options.compile))(
                states[block],
                own[block],
                vectors[groups],
                biases[groups],
                left_out.within(block),
                weights[block],
            )
            for whole, part in zip((total, by_vector[groups], by_bias[groups]), (loss, *pulled), strict=True):
                whole += part
        ctx.save_for_backward(by_state, -pulls, by_vector.mT, by_bias)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream for gradient in ctx.saved_tensors), None, None


def _block(
    states: Tensor, own: Tensor, vectors: Tensor, biases: Tensor, left_out: LeftOut, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The block's loss, and its gradient by minus `own`, by `states`, by `vectors.mT` and by `biases`."""
    logits = left_out.applied_to(_products(states, vectors, biases).to(own.dtype))
    highest = logits.amax(2)
    powers = logits.sub_(highest[..., None]).exp2_()
    sums, powers = powers.sum(2), powers.to(states.dtype)
    margins = highest / _BITS_PER_NAT + sums.log() - own
    pulls = margins.sigmoid() * weights
    scales = (pulls / sums)[..., None]
    by_state = _products(powers, vectors.mT) * (scales / _BITS_PER_NAT)
    by_vector = _products((states * scales).to(states.dtype).mT, powers.mT)
    by_bias = (scales.to(states.dtype).mT @ powers)[:, 0]
    return (functional.softplus(margins) * weights).sum(), pulls, by_state, by_vector, by_bias


def _products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`dot_rows` for each group."""
    if len(left) == 1:
        return dot_rows(left[0], right[0], None if bias is None else bias[0])[None]
    return left @ right.mT if bias is None else torch.baddbmm(bias[:, None], left, right.mT)
