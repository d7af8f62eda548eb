"""AdamW for the few rows of a large table that a step touches."""

import torch
from torch import Tensor, nn

from lightning_ccf.core.tensors import large_zeros
from lightning_ccf.recommender.network.compiling import compiled

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


class RowAdam(nn.Module):
    """AdamW in which each row counts its own steps. The moments are buffers, so checkpoints hold them."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(self, shape: torch.Size, weight_decay: float, is_compiled: bool = False) -> None:
        super().__init__()
        self._weight_decay, self._is_compiled = weight_decay, is_compiled
        self.register_buffer("mean", large_zeros(*shape))
        self.register_buffer("square", large_zeros(*shape))
        self.register_buffer("steps", large_zeros(shape[0], 1))

    @torch.no_grad()
    def step(self, table: Tensor, rows: Tensor, gradient: Tensor, rate: float) -> None:
        """Update the table's distinct `rows` [N] by their `gradient` [N, width]."""
        # As a tensor, a rate that changes does not make the update compile again.
        compiled(RowAdam._update, self._is_compiled)(self, table, rows, gradient, table.new_full((), rate))

    def _update(self, table: Tensor, rows: Tensor, gradient: Tensor, rate: Tensor) -> None:
        # A row that was only read, as padding or by a constraint without weight, takes no step.
        learned = gradient.abs().amax(1, keepdim=True).ne_(0)
        steps = self.steps.index_select(0, rows).add_(learned)
        mean = self.mean.index_select(0, rows).lerp_(gradient, learned * (1 - _BETAS[0]))
        square = self.square.index_select(0, rows).lerp_(gradient.square(), learned * (1 - _BETAS[1]))
        for whole, part in ((self.mean, mean), (self.square, square), (self.steps, steps)):
            whole.index_copy_(0, rows, part)
        first, second = (1 - beta ** steps.clamp_(min=1) for beta in _BETAS)
        spread = square.mul_(second.reciprocal_()).sqrt_().add_(_EPSILON)
        values = table.index_select(0, rows)
        if self._weight_decay:
            values.mul_(1 - learned * (rate * self._weight_decay))
        table.index_copy_(0, rows, values.addcmul_(mean.div_(spread), learned * rate / first, value=-1))
