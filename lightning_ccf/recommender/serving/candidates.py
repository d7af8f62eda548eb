"""The items that a caller wants scored: one list for all users, or a list for each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.values import canonical, plain
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.serving.histories import id_array, places_of
from lightning_ccf.recommender.serving.request import Request


@dataclass(frozen=True)
class Candidates:
    """`items` are places in the catalogue, by the user's id. Under None are those of every user."""

    items: Mapping[str | None, NDArray[np.int64]]

    @classmethod
    def of(cls, request: Request, catalogue: Catalogue) -> "Candidates":
        given, users = request.candidates, None
        if isinstance(given, Mapping):
            lists = [id_array(each) for each in given.values()]
            users = id_array(list(given)).take(np.repeat(np.arange(len(lists)), list(map(len, lists))))
            ids = pa.concat_arrays([id_array([]), *lists])
        elif request.has_candidates_by_user:
            table = pa.table(given)
            if not {"user", "item"} <= set(table.column_names):
                raise InputError("A table of candidates needs the columns `user` and `item`.")
            users, ids = (id_array(plain(table[name])) for name in ("user", "item"))
        else:
            ids = id_array(given)
        places = places_of(catalogue, ids, "the candidates")
        if len(places) and not (places >= 0).any():
            example = catalogue.ids[0].as_py()
            raise InputError(f"The model knows none of the candidates. Its ids look like {example!r}.")
        if users is None:
            return cls({None: places})
        whose = canonical(users).dictionary_encode()
        parts = np.split(
            places[np.argsort(whose.indices, kind="stable")], np.bincount(whose.indices).cumsum()
        )
        return cls(dict(zip(whose.dictionary.to_pylist(), parts, strict=False)))

    def pairs(self, users: pa.Array, allowed: NDArray[np.bool_] | None, hidden: Pairs) -> Pairs:
        """Sorted and distinct."""
        usual = self.items.get(None, np.zeros(0, np.int64))
        lists = [self.items.get(user, usual) for user in canonical(users).to_pylist()]
        given = Pairs(np.repeat(np.arange(len(lists)), list(map(len, lists))), np.concatenate(lists))
        is_kept = (given.items >= 0) & (True if allowed is None else allowed[given.items])
        codes = np.setdiff1d(given.codes()[is_kept], hidden.codes())
        return Pairs(codes >> 32, codes & 0xFFFFFFFF)
