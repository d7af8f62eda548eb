"""The few directions in which tastes differ most. They say something even of a user with one or two likes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.recommender.signals.terms import Floats, Indices

_DIRECTIONS, _SEARCHED, _ITERATIONS = 16, 32, 6
_PRIOR_USERS = 5


@dataclass(frozen=True, eq=False)
class Tastes:
    """`vectors` [n, directions] of the n commonest items: their cosines' leading eigenvectors, scaled."""

    vectors: Floats

    @classmethod
    def of(cls, gram: Floats) -> "Tastes":
        scales = (torch.from_numpy(gram).diagonal() + _PRIOR_USERS).rsqrt()[:, None]
        cosines = torch.from_numpy(gram) * scales * scales.T
        # The search starts from the commonest items, where a library's would start at random.
        basis = torch.eye(len(gram), min(_SEARCHED, len(gram)))
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(cosines @ basis).Q
        leading = torch.linalg.eigh(basis.T @ cosines @ basis).eigenvectors[:, -_DIRECTIONS:]
        return cls((basis @ leading * scales).numpy())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"vectors": self.vectors}

    @cached_property
    def _directions(self) -> Floats:
        """The last row stands for all rarer items."""
        return np.pad(_unit(self.vectors), ((0, 1), (0, 0)))

    def cosines(self, likes: sparse.csr_array, items: Indices, users: Indices) -> Floats:
        """Between the `items` [rows, n] and the sum of the vectors of the `likes` of each row's user."""
        return self._along(_unit(likes[:, : len(self.vectors)] @ self.vectors)[users], items)

    def sums(self, weights: sparse.csr_array, items: Indices, users: Indices) -> Floats:
        """The cosines of the `items` with all others, summed by the `weights` of each row's user."""
        return self._along((weights[:, : len(self.vectors)] @ self._directions[:-1])[users], items)

    def _along(self, tastes: Floats, items: Indices) -> Floats:
        return (self._directions[items.clip(max=len(self.vectors))] @ tastes[:, :, None])[..., 0]


def _unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-5))
