"""What users with the same features like more than others do. It needs no history."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from lightning_ccf.data.features import fit_levels, level_count, levels_of
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.signals.neighbours import like_matrix
from lightning_ccf.recommender.signals.terms import Floats, HeadTerm

_MOST_CATEGORIES = 64
_MOST_CODES = 12
# A lift is shrunk towards none, as if this many likes had been both expected and seen.
_PRIOR_LIKES = 10


@dataclass(frozen=True, eq=False)
class Segments:
    """A segment is the users with one level of one feature, and a user's term sums their segments' lifts.

    lifts[segment, item] = log((likes + prior) / (expected likes + prior)), for the commonest items.
    `settings` has the levels of each of the `columns`.
    """

    settings: dict[str, Any]
    lifts: Floats

    @classmethod
    def fit(cls, likes: Sequences, items: int) -> "Segments":
        assert likes.features is not None
        columns = {
            name: fit_levels(likes.features[name].combine_chunks(), _MOST_CATEGORIES, _MOST_CODES)
            for name in likes.features.column_names
        }
        matrix = like_matrix(likes, items).sign()
        seen = (_membership(likes.features, columns).T @ matrix).toarray()
        expected = np.outer(seen.sum(axis=1), matrix.sum(axis=0) / max(matrix.sum(), 1))
        return cls(
            {"columns": columns}, np.log((seen + _PRIOR_LIKES) / (expected + _PRIOR_LIKES)).astype(np.float32)
        )

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Segments":
        return cls(settings, **arrays)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"lifts": self.lifts}

    def terms(self, history: Sequences) -> dict[str, HeadTerm]:
        if history.features is None:
            return {"segments": HeadTerm(np.zeros((len(history), 1), np.float32))}
        return {"segments": HeadTerm(_membership(history.features, self.settings["columns"]) @ self.lifts)}


def _membership(features: pa.Table, columns: Mapping[str, Any]) -> sparse.csr_array:
    """[users, segments], with the levels of one column after those of another."""
    rows, segments, first = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], 0
    for name, levels in columns.items():
        if name in features.column_names:
            found = levels_of(features[name].combine_chunks(), levels)
            rows.append(np.flatnonzero(found))
            segments.append(first + found[rows[-1]] - 1)
        first += level_count(levels)
    cells = (np.concatenate(rows), np.concatenate(segments))
    return sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), (len(features), first))
