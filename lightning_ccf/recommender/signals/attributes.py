"""Items' attributes as vectors of length 1, in which a rare attribute counts for more than a common one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.network.products import dot_rows, summed_rows
from lightning_ccf.recommender.signals.terms import Floats, Indices

# With fewer cells set than this, as for categories, a product is quicker without the zeros.
_SPARSE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Attributes:
    """An item's vector is its row of `dense`, and then its `weights` at its `codes` [items, slots]."""

    dense: Floats
    codes: NDArray[np.int32]
    weights: Floats

    @classmethod
    def of(cls, log: IndexedLog) -> "Attributes | None":
        features, codes = log.log.item_features(), log.log.item_codes()
        if features is None:
            return None
        codes = np.zeros((len(features), 0), np.int32) if codes is None else codes
        # Rarity is taken from the item table, so it is the same at every cut-off.
        # Most features are indicators, so the sums run over the cells that are set.
        rows, columns = np.divmod(np.flatnonzero(features != 0), features.shape[1] or 1)
        values = features[rows, columns] * np.sqrt(np.log1p(len(features) / np.bincount(columns)[columns]))
        weights = np.sqrt(np.log1p(len(features) / np.bincount(codes.ravel())[codes])) * (codes > 0)
        lengths = np.sqrt(np.bincount(rows, values**2, len(features)) + (weights**2).sum(axis=1)).clip(1e-6)
        dense = np.zeros((len(log.catalogue), features.shape[1]), np.float32)
        dense[log.featured[rows], columns] = values / lengths[rows]
        return cls(dense, log.spread(codes), log.spread((weights / lengths[:, None]).astype(np.float32)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"dense": self.dense, "codes": self.codes, "weights": self.weights}

    @cached_property
    def _count(self) -> int:
        return int(self.codes.max(initial=0)) + 1

    @cached_property
    def coded(self) -> sparse.csr_array:
        """[items, codes]: the part of the vectors that is mostly 0."""
        rows, slots = np.nonzero(self.codes)
        shape = (len(self.codes), self._count)
        return sparse.csr_array((self.weights[rows, slots], (rows, self.codes[rows, slots])), shape)

    def cosines_with(self, count: int) -> Callable[[Indices], Floats]:
        """A function from items to their cosines [items, count] with the first `count` items."""
        dense, coded = self.dense[:count].T.copy(), self.coded[:count].T.tocsr()
        is_sparse = np.count_nonzero(dense) < _SPARSE_SHARE * dense.size

        def cosines(items: Indices) -> Floats:
            own, total = self.dense[items], (self.coded[items] @ coded).toarray()
            if is_sparse:
                total += summed_rows(sparse.csr_array(own), dense)
            else:
                total += dot_rows(torch.from_numpy(own), torch.from_numpy(self.dense[:count])).numpy()
            return total

        return cosines

    def sums(self, weights: sparse.csr_array, items: Indices, users: Indices) -> tuple[Floats, Floats]:
        """The cosines of the `items` [rows, n] with all others, in their dense and their coded part.

        They are summed by the `weights` [users, items] of each row's user.
        """
        dense = (self.dense[items] @ (weights @ self.dense)[users, :, None])[..., 0]
        own = weights.indices
        starts = np.repeat(np.arange(weights.shape[0]) * self._count, np.diff(weights.indptr))
        sums = np.zeros(weights.shape[0] * self._count, np.float32)
        cells, values = self.codes[own] + starts[:, None], self.weights[own] * weights.data[:, None]
        np.add.at(sums, cells.ravel(), values.ravel())
        coded = sums[self.codes[items] + users[:, None, None] * self._count]
        return dense, (coded * self.weights[items]).sum(axis=2)

    def likeness(self, likes: sparse.csr_array, items: Indices, users: Indices) -> Floats:
        """As `sums`: the mean cosine with the user's own items."""
        return np.add(*self.sums(likes, items, users)) / likes.sum(axis=1).clip(1e-6)[users, None]
