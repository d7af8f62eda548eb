"""What the forecaster's metrics share."""

import torch
from torch import Tensor
from torchmetrics import Metric


class MergingMetric(Metric):
    """Its state is float64, and `merge_state` or a sync gives what one pass over all rows would."""

    full_state_update = False
    is_differentiable = False

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.set_dtype(torch.float64)

    @property
    def update_called(self) -> bool:
        # A rank with no rows, or a metric that only merged others, is in a sound state.
        return True

    def add_counts(self, name: str, *shape: int) -> None:
        self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")


class SamplingMetric(MergingMetric):
    """For measures that need whole rows. It keeps those whose uniform key is below `rate`."""

    kept: list[Tensor]

    def __init__(self, columns: int, rate: float) -> None:
        super().__init__()
        self.columns = columns
        self.rate = rate
        self.add_state("kept", [], dist_reduce_fx="cat")

    def keep(self, key: Tensor, rows: Tensor) -> None:
        self.kept.append(rows[key < self.rate].double().flatten())

    def sample(self) -> Tensor:
        """`[rows, columns]`, in the order of the first column, so that the order of arrival is lost."""
        pieces = [self.kept] if isinstance(self.kept, Tensor) else self.kept
        rows = torch.cat([torch.zeros(0, dtype=torch.float64), *(piece.cpu() for piece in pieces)])
        rows = rows.view(-1, self.columns)
        return rows[rows[:, 0].argsort()]


def count_into(counts: Tensor, cell: Tensor, weight: Tensor | None = None) -> None:
    """Add each row's `weight`, or else one, to `counts`, read as flat, at its `cell`."""
    added = counts.new_ones(cell.numel()) if weight is None else weight.flatten().to(counts.dtype)
    counts.view(-1).index_add_(0, cell.flatten(), added)
