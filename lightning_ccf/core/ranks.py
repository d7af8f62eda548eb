"""The processes that train together, and the few ways in which their hosts talk to each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

_BLOCK_BYTES = 2**24


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@dataclass(frozen=True)
class Share:
    """One rank's rows of a table: every `ranks`-th, starting at row `rank`.

    Items are numbered by falling popularity, so dealing them in turn gives each rank as much to do.
    """

    rank: int = 0
    ranks: int = 1

    @classmethod
    def of_this_rank(cls) -> "Share":
        return cls(dist.get_rank(), world_size()) if world_size() > 1 else cls()

    def count(self, rows: int) -> int:
        """How many of the table's first `rows` rows are this rank's."""
        return len(range(self.rank, rows, self.ranks))

    def of(self, rows: Any, first: int = 0) -> Any:
        """A view of this rank's part of `rows`, which are consecutive from the table's row `first`."""
        return rows[(self.rank - first) % self.ranks :: self.ranks]

    def owns(self, rows: Any) -> Any:
        return rows % self.ranks == self.rank


def summed(values: Any) -> NDArray[np.float64]:
    """The sum of an array over all ranks."""
    total = torch.tensor(np.asarray(values, np.float64))
    if world_size() > 1:
        total = total.to(_wire())
        dist.all_reduce(total)
    return total.cpu().numpy()


def gathered(tensor: Tensor) -> Tensor:
    """[ranks, ...]: every rank's tensor. All have the same shape."""
    sent = tensor.to(_wire()).contiguous()
    received = [torch.empty_like(sent) for _ in range(world_size())]
    dist.all_gather(received, sent)
    return torch.stack(received).to(tensor.device)


def traded(parcels: Sequence[Sequence[NDArray[np.int64]]]) -> list[list[NDArray[np.int64]]]:
    """Sends the arrays `parcels[r]` to rank r, and returns those that each rank sent here.

    Every rank sends every other the same number of arrays.
    """
    sizes = torch.tensor([[len(array) for array in parcel] for parcel in parcels]).to(_wire())
    coming = torch.empty_like(sizes)
    dist.all_to_all_single(coming, sizes)
    sent = torch.from_numpy(np.concatenate([array for parcel in parcels for array in parcel])).to(_wire())
    received = sent.new_empty(int(coming.sum()))
    dist.all_to_all_single(received, sent, coming.sum(1).tolist(), sizes.sum(1).tolist())
    arrays = iter(np.split(received.cpu().numpy(), np.cumsum(coming.cpu().numpy())[:-1]))
    return [[next(arrays) for _ in parcel] for parcel in parcels]


def joined_blocks(part: Tensor, rows: int) -> Iterator[Tensor]:
    """The table of `rows` rows of which each rank has a `Share`, in blocks. All ranks must iterate."""
    ranks = world_size()
    size = max(1, _BLOCK_BYTES // (ranks * max(1, part.shape[1:].numel() * part.element_size())))
    for start in range(0, rows, size * ranks):
        block = part.new_zeros(min(size, -((start - rows) // ranks)), *part.shape[1:])
        own = part[start // ranks :][:size]
        block[: len(own)] = own
        yield gathered(block).transpose(0, 1).flatten(0, 1)[: rows - start].contiguous()


def _wire() -> torch.device:
    """NCCL carries only tensors that are on a GPU."""
    on_gpu = dist.get_backend() == "nccl"
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
