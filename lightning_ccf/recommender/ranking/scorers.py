"""The protocols of scorers, which give users' scores for items a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.network.products import ROW_MULTIPLE

_BLOCK_FLOATS = {"cpu": 2**21, "cuda": 2**27}


class Scores(Protocol):
    """The scores of a block of users, computed as they are asked for."""

    @property
    def block_items(self) -> int:
        """How many items `against` may be given at once."""

    def against(self, items: slice | Tensor) -> Tensor:
        """Score all users against these items, as [users, items]. The caller may change the result."""

    def paired(self, rows: Tensor, items: Tensor) -> Tensor: ...


@runtime_checkable
class HasShortlist(Protocol):
    def shortlist(self, count: int) -> NDArray[np.int64] | None:
        """Items among which each user's best `count` are, or None where that takes scoring them all."""


class Scorer(Protocol):
    @property
    def catalogue(self) -> Catalogue: ...

    def scores(self, history: Sequences) -> Scores: ...


def item_blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def block_items(users: int, floats_per_score: int = 1, device: str = "cpu") -> int:
    padded = users + -users % ROW_MULTIPLE if users > 1 else 1
    return max(1, _BLOCK_FLOATS[device] // (padded * floats_per_score))


@dataclass(frozen=True)
class Cosines:
    """Scores that are the cosines between `queries` and `items`, both given as vectors of length 1."""

    queries: Tensor
    items: Tensor

    @property
    def block_items(self) -> int:
        return block_items(len(self.queries))

    def against(self, items: slice | Tensor) -> Tensor:
        return self.queries @ self.items[items].T

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return (self.queries[rows] * self.items[items]).sum(-1)
