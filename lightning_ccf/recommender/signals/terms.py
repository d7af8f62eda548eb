"""A term is a number for each user and item. These are the three shapes in which signals give them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class ItemTerm:
    """The same for every user: `values` is [items]."""

    values: Floats

    def at(self, rows: Indices, items: Indices) -> Floats:
        return self.values[items]


@dataclass(frozen=True)
class HeadTerm:
    """`values` is [users, n], for the n commonest items. It is 0 for the others."""

    values: Floats

    def at(self, rows: Indices, items: Indices) -> Floats:
        width = self.values.shape[1]
        return np.where(items < width, self.values[rows, np.minimum(items, width - 1)], np.float32(0))


@dataclass(frozen=True)
class PairTerm:
    """A value for each of the `pairs`, which are sorted and distinct. It is 0 for all others."""

    pairs: Pairs
    values: Floats

    def at(self, rows: Indices, items: Indices) -> Floats:
        codes, asked = np.append(self.pairs.codes(), np.iinfo(np.int64).max), Pairs(rows, items).codes()
        places = np.searchsorted(codes, asked)
        return np.where(codes[places] == asked, np.append(self.values, np.float32(0))[places], np.float32(0))


class UserSignal(Protocol):
    """A signal whose terms depend on the user. It is saved as `settings`, which are JSON, and `arrays`."""

    @property
    def settings(self) -> dict[str, Any]: ...

    def arrays(self) -> dict[str, NDArray[Any]]: ...

    def terms(self, history: Sequences) -> dict[str, HeadTerm] | dict[str, PairTerm]: ...
