"""Recommendations in the user's own ids, from a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import PREPARED
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.data.log.sequences import offsets_of
from lightning_ccf.data.reading.values import with_plain_spaces
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.batch import USERS_PER_BLOCK, Pairs
from lightning_ccf.recommender.evaluation.network_scorer import ModelScorer
from lightning_ccf.recommender.evaluation.ranking import top_items
from lightning_ccf.recommender.saved import SavedRecommender
from lightning_ccf.recommender.serving.histories import Ids, as_sequences, given_events, id_array

if TYPE_CHECKING:
    import pandas as pd

_IDS_NAMED = 3


class Recommender:
    """What `load` gives for a recommender's run. `recommend` is its public method."""

    def __init__(
        self, model: Location, prepared: Location, config: RecommenderConfig, device: str = "cpu"
    ) -> None:
        self.saved = SavedRecommender.open(model)
        self.config = config
        do = DoExpectation.of(config, self.saved.manifest["loss"])
        self.scorer = ModelScorer(self.saved.model(config.backbone).to(device), self.saved.catalogue, do)
        self._prepared = prepared

    def recommend(
        self,
        users: Ids | None = None,
        *,
        history: Ids | None = None,
        liked: Sequence[bool] | None = None,
        k: int = 10,
        items: Ids | None = None,
    ) -> "pd.DataFrame":
        """The top `k` unseen items as rows of `user, rank, item, score, fallback`.

        Give `users` of the log, or a new user's `history` of item ids, oldest first (all likes, unless
        `liked` says otherwise). `items` is an allow-list. Where the model knows no event of a user, the most
        popular items stand in, and `fallback` is True.
        """
        return self.table(self.histories(users, history, liked), k, self.allowed(items)).to_pandas()

    @cached_property
    def log(self) -> IndexedLog:
        if not PREPARED.is_at(self._prepared):
            raise InputError(
                f"Users' histories are read from the prepared data, and {self._prepared} holds none. "
                "Restore that folder, or give the history itself (--history, or history= in Python)."
            )
        return IndexedLog(PreparedLog.open(self._prepared), self.saved.catalogue)

    def histories(
        self, users: Ids | None, history: Ids | None, liked: Sequence[bool] | None = None
    ) -> Sequences:
        if (users is None) == (history is None):
            raise InputError("Give either users or a history.")
        if users is not None:
            return self._known_users(id_array(users).unique())
        events = given_events(history, liked, [f.column for f in self.scorer.model.fields.set if f.column])
        indices = self._indices(events["item"].combine_chunks(), "the history")
        return as_sequences(events, indices, self.config.data.positive_from).only(indices >= 0)

    def allowed(self, items: Ids | None) -> NDArray[np.int64] | None:
        if items is None:
            return None
        indices = self._indices(id_array(items), "the allow-list")
        if not (indices >= 0).any():
            example = self.saved.catalogue.ids[0].as_py()
            raise InputError(f"The model knows no item of the allow-list. Its ids look like {example!r}.")
        return np.unique(indices[indices >= 0])

    def table(self, users: Sequences, k: int, allowed: NDArray[np.int64] | None) -> pa.Table:
        if k < 1:
            raise InputError(f"k is {k}. Ask for at least one item.")
        starts = range(0, max(len(users), 1), USERS_PER_BLOCK)
        blocks = (users.take(np.arange(start, min(start + USERS_PER_BLOCK, len(users)))) for start in starts)
        return pa.concat_tables(self._block(block, k, allowed) for block in blocks)

    def _block(self, users: Sequences, k: int, allowed: NDArray[np.int64] | None) -> pa.Table:
        catalogue = self.saved.catalogue
        seen = Pairs.of(users if self.config.evaluation.exclude_seen else users.only(users.items < 0))
        items, scores, _ = top_items(self.scorer.scores(users), len(catalogue), k, seen, allowed)
        rows, places = np.nonzero(items >= 0)
        return pa.table(
            {
                "user": users.users.take(rows),
                "rank": places + 1,
                "item": catalogue.ids.take(items[rows, places]),
                "score": scores[rows, places],
                "fallback": self.scorer.falls_back(users)[rows],
            }
        )

    def _known_users(self, ids: pa.Array) -> Sequences:
        """In the order asked. A user whom the log lacks has no events."""
        if not (spaced := with_plain_spaces(ids)).equals(ids):  # a log of 0.1.0 may hold no-break spaces
            ids = pc.if_else(pc.is_in(ids, self.log.find(ids).users), ids, spaced).unique()
        found = self.log.find(ids)
        lengths = np.zeros(len(ids), np.int64)
        lengths[np.asarray(pc.is_in(ids, found.users))] = np.diff(found.offsets)
        return replace(
            found, users=ids, keys=np.zeros(len(ids), np.uint64), offsets=offsets_of(lengths), groups=None
        )

    def _indices(self, ids: pa.Array, source: str) -> NDArray[np.int64]:
        indices = self.saved.catalogue.indices(ids)
        if len(unknown := ids.filter(indices < 0)):
            examples = ", ".join(map(repr, unknown[:_IDS_NAMED].to_pylist()))
            say(
                f"Left out {len(unknown):,} of the {len(ids):,} items of {source}, "
                f"unknown to the model: {examples}",
                once=f"unknown items of {source}",
            )
        return indices
