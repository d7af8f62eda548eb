"""Moves a frozen model to a device that may be too small for its item table."""

from typing import Any

import torch
from torch import Tensor

from lightning_ccf.recommender.network.model import RecommenderModel


class RowsOnHost:
    """Stands in for the tensor of items' rows. They go to the device a block at a time, as asked for."""

    def __init__(self, rows: Tensor, device: str) -> None:
        self._rows, self.shape, self.device = rows, rows.shape, torch.device(device)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, items: Any) -> Tensor:
        """Move some items' rows to the device. Columns of all items, `rows[:, columns]`, stay on the host."""
        if isinstance(items, tuple):
            return self._rows[items]
        return self._rows[items.cpu() if isinstance(items, Tensor) else items].to(self.device)

    def index_select(self, _: int, items: Tensor) -> Tensor:
        return self[items]


def moved_rows(model: RecommenderModel, device: str, items: slice = slice(None)) -> Any:
    """Move a frozen model to the device, and give these items' rows. A table that would crowd it stays."""
    if not _crowds(device, sum(each.nbytes for each in model.buffers())):
        return model.to(device).item_rows(items)
    for part in (model.backbone, model.fields):
        part.to(device)
    return RowsOnHost(model.item_rows(items), device)


def _crowds(device: str, size: int) -> bool:
    """Whether a table of `size` bytes would crowd the device.

    Adding the features to the rows takes up to two more tables for a moment, and scores need room too.
    """
    return device == "cuda" and 4 * size > torch.cuda.mem_get_info()[0]
