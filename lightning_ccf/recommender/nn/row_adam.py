"""AdamW for the few rows of a large table that a step touches, on one rank or many."""

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor, nn

from lightning_ccf.core.config import TrainConfig

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


class RowAdam(nn.Module):
    """Each row counts its own steps. The moments are buffers, so checkpoints hold them."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(self, rows: int, width: int, train: TrainConfig) -> None:
        super().__init__()
        self._train = train
        self._host_group: dist.ProcessGroup | None = None
        self.register_buffer("mean", torch.zeros(rows, width))
        self.register_buffer("square", torch.zeros(rows, width))
        self.register_buffer("steps", torch.zeros(rows, 1))

    @torch.no_grad()
    def step(self, table: Tensor, touched: NDArray[np.int64], gradient: Tensor) -> None:
        """`gradient` belongs to the distinct rows `touched`, and is averaged over the ranks as DDP would."""
        rows = torch.from_numpy(touched)
        if dist.is_available() and dist.is_initialized():
            rows, gradient = self._exchange(rows, gradient)
        rows = rows.to(table.device, non_blocking=True)
        steps = self.steps.index_select(0, rows).add_(1)
        mean = self.mean.index_select(0, rows).lerp_(gradient, 1 - _BETAS[0])
        square = self.square.index_select(0, rows).lerp_(gradient.square(), 1 - _BETAS[1])
        spread = (square / (1 - _BETAS[1] ** steps)).sqrt_().add_(_EPSILON).mul_(1 - _BETAS[0] ** steps)
        rate = self._train.learning_rate
        values = table.index_select(0, rows).mul_(1 - rate * self._train.weight_decay)
        values.addcdiv_(mean, spread, value=-rate)
        # A row that was only read, as padding or by a constraint without weight, takes no step.
        learned = gradient.ne(0).any(1, keepdim=True)
        for whole, part in ((table, values), (self.mean, mean), (self.square, square), (self.steps, steps)):
            whole.index_copy_(0, rows, torch.where(learned, part, whole.index_select(0, rows)))

    def _exchange(self, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Hosts agree on the union of their rows over gloo; then one dense all-reduce, which NCCL has too."""
        if self._host_group is None:
            self._host_group = (
                dist.group.WORLD if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
            )
        ranks = dist.get_world_size()
        most = torch.tensor(len(rows))
        dist.all_reduce(most, dist.ReduceOp.MAX, self._host_group)
        padded = torch.cat([rows, rows[:1].expand(int(most) - len(rows))])
        gathered = [torch.empty_like(padded) for _ in range(ranks)]
        dist.all_gather(gathered, padded, self._host_group)
        union = torch.from_numpy(np.unique(torch.cat(gathered).numpy()))
        places = torch.searchsorted(union, rows).to(gradient.device, non_blocking=True)
        total = gradient.new_zeros(len(union), gradient.shape[1]).index_copy_(0, places, gradient / ranks)
        dist.all_reduce(total)
        return union, total
