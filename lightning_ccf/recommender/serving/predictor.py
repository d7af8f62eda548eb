"""Recommendations in the user's own ids, from a saved model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.horizon import USERS_PER_BLOCK
from lightning_ccf.recommender.ranking.config import LEARNED
from lightning_ccf.recommender.ranking.lists import score_pairs, top_items
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.scorers import Cosines, Scores
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.exploration import Exploration
from lightning_ccf.recommender.serving.filters import AttributeFilter, Mask, Where, filtered
from lightning_ccf.recommender.serving.histories import (
    Ids,
    as_sequences,
    baskets_in_order,
    feature_row,
    given_events,
    id_array,
    moment_of,
    with_basket,
)
from lightning_ccf.recommender.serving.index import ItemIndex
from lightning_ccf.recommender.serving.index_tuning import tuned
from lightning_ccf.recommender.serving.known_users import KnownUsers
from lightning_ccf.store.formats import PREPARED

if TYPE_CHECKING:
    import pandas as pd

_IDS_NAMED = 3
# More users' neighbour scores would pass 32 MiB, above which the allocator maps fresh pages every time.
_USERS_AT_ONCE = 256
# With fewer allowed items than this share, only those are scored.
_PICKED_SHARE = 0.1


@dataclass(frozen=True)
class Request:
    """The arguments of `Recommender.recommend`."""

    users: Ids | None = None
    history: Any = None
    liked: Sequence[bool] | None = None
    features: Mapping[str, Any] | None = None
    similar: str | int | None = None
    k: int = 10
    items: Ids | None = None
    exclude: Ids | None = None
    where: Where | None = None
    at: Any = None
    explore: float | None = None

    @property
    def names_someone(self) -> bool:
        return not (self.users is None and self.history is None and self.features is None)


class Recommender:
    """What `load` gives for a recommender's run. `recommend` is its public method."""

    def __init__(
        self,
        model: Location,
        prepared: Location,
        config: RecommenderConfig,
        device: str = "cpu",
        index: Location | None = None,
    ) -> None:
        self.saved, self.config, self._prepared = SavedRecommender.open(model), config, prepared
        self.rankers = Rankers.of(self.saved, config, device)
        self.scorer = self.rankers.network
        self._pinned_log: PreparedLog | InputError | None = None
        self._index = None if index is None else ItemIndex.read(index, self.saved.fingerprint, self.rankers)

    def pinned(self) -> "Recommender":
        """Reads now what requests would read later, when another run may lie at the same path."""
        self.saved.signals, self.saved.attributes  # noqa: B018
        try:
            self._pinned_log = PreparedLog.open(self._log_folder()).pinned()
        except InputError as error:
            # A model alone still serves histories.
            self._pinned_log = error
        if SavedRecommender.open(self.saved.folder).manifest != self.saved.manifest:
            raise InputError(f"{self.saved.folder} was replaced while it was loaded. Load it again.")
        return self

    def recommend(
        self,
        users: Ids | None = None,
        *,
        history: Any = None,
        liked: Sequence[bool] | None = None,
        features: Mapping[str, Any] | None = None,
        similar: str | int | None = None,
        k: int = 10,
        items: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
        at: Any = None,
        explore: float | None = None,
    ) -> "pd.DataFrame":
        """The top `k` items as rows of `user, rank, item, score, fallback`.

        Args:
            users: Ids of users of the log.
            history: A new user's item ids, oldest first, or a DataFrame with `item` and any of `liked`,
                `rating`, `time` and the context columns. Beside one of `users`, it is their open basket.
            liked: Whether each event of the history is a like. Unset: by its rating, or else yes.
            features: A new user's features, by the column names of `data.user_features`.
            similar: In place of a user, an item whose nearest items are wanted.
            items: An allow-list of item ids.
            exclude: Item ids to leave out.
            where: Conditions on item attributes, such as `["genre=Drama", "stock!=0"]` or a dict of values.
            at: The time of the request. Unset: the end of the log.
            explore: Each slot's chance to get a random item. It adds the columns `propensity` and
                `randomized`. The draws follow from the user and the day of `at`, or else today, in UTC.

        `fallback` is True where the model knows no event of the user.
        """
        request = Request(users, history, liked, features, similar, k, items, exclude, where, at, explore)
        return self.answer(request)[1].to_pandas(use_threads=False)

    def answer(self, request: Request) -> tuple[Sequences, pa.Table]:
        """The events of the users that the request names, and their lists."""
        if request.names_someone == (request.similar is not None):
            raise InputError("Give either users or a history or features, or else a similar item.")
        if request.explore is not None and request.users is None:
            raise InputError("Exploration is drawn for each user, so name one. The id may be new to the log.")
        if request.similar is not None:
            return self._similar(request)
        users, basket = self._events(request)
        allowed, moment = self.allowed(request, basket), self.moment(request)
        return users, self.table(users, request.k, allowed, moment, self.exploration(request))

    @cached_property
    def log(self) -> IndexedLog:
        if isinstance(self._pinned_log, InputError):
            raise self._pinned_log.with_traceback(None)
        return IndexedLog(self._pinned_log or PreparedLog.open(self._log_folder()), self.saved.catalogue)

    def _log_folder(self) -> Location:
        if not PREPARED.is_at(self._prepared):
            raise InputError(
                f"Users' histories are read from the prepared data, and {self._prepared} holds none. "
                "Restore that folder, or give the history itself (--history, or history= in Python)."
            )
        return self._prepared.resolved()

    def allowed(self, request: Request, also_excluded: NDArray[np.integer] | None = None) -> Mask | None:
        """A flag for each item, or None where all are allowed."""
        if request.items is None and request.exclude is None and not request.where and also_excluded is None:
            return None
        allowed = np.full(len(self.saved.catalogue), request.items is None)
        if request.items is not None:
            allowed[self._known(id_array(request.items), "the allow-list")] = True
            if not allowed.any():
                example = self.saved.catalogue.ids[0].as_py()
                raise InputError(f"The model knows no item of the allow-list. Its ids look like {example!r}.")
        if request.where:
            allowed &= self._filter(request.where)
        if request.exclude is not None:
            allowed[self._known(id_array(request.exclude), "the items to exclude")] = False
        if not allowed.any():
            raise InputError(
                "No item is left once the allow-list, the filters and the exclusions are applied."
            )
        if also_excluded is not None:
            allowed[also_excluded] = False
        return allowed

    def moment(self, request: Request) -> int | None:
        """The request's time in nanoseconds, if it names one."""
        if request.at is None:
            return None
        trend, learned = self.saved.signals.trend, self.saved.learned
        if (
            self.rankers.name != LEARNED
            or not learned
            or learned["split"] != "time"
            or trend is None
            or self.saved.signals.rates
        ):
            if request.explore is not None:
                return None
            raise InputError(
                "Only a learned ranker of next likes that was trained on a split by time reads a request's "
                "time. Leave out --at."
            )
        moment = moment_of(request.at, self.saved.times)
        # A date stands for its midnight, and may name the log's last day.
        if moment < trend.now - DAY:
            end = np.datetime64(trend.now, "ns").astype("datetime64[m]")
            raise InputError(
                f"The time {request.at} is before {end} UTC, "
                "up to which the model has counted events. To see earlier lists, train on the earlier log."
            )
        return max(moment, trend.now)

    def exploration(self, request: Request) -> Exploration | None:
        if request.explore is None:
            return None
        now = time.time_ns() if request.at is None else moment_of(request.at, self.saved.times)
        return Exploration(request.explore, now // DAY)

    def table(
        self,
        users: Sequences,
        k: int,
        allowed: Mask | None,
        moment: int | None = None,
        exploration: Exploration | None = None,
    ) -> pa.Table:
        if moment is not None:
            users = replace(users, moments=np.full(len(users), moment))
        if len(users) <= _USERS_AT_ONCE:
            return self._block(users, k, allowed, exploration)
        blocks = np.array_split(np.arange(len(users)), range(_USERS_AT_ONCE, len(users), _USERS_AT_ONCE))
        return pa.concat_tables(self._block(users.take(rows), k, allowed, exploration) for rows in blocks)

    def measured_index(self) -> tuple[ItemIndex, dict[str, float]]:
        """A new index, and how it does on a sample of the log's users."""
        return tuned(ItemIndex.built(self.rankers), self._scores, self.log.sequences(0, 2 * USERS_PER_BLOCK))

    def _scores(self, users: Sequences) -> tuple[Scores, Pairs]:
        """Also the pairs that the lists leave out."""
        seen = Pairs.seen(users, self.config.evaluation.excludes_seen)
        return self.rankers.served.scores(users), seen

    def _block(
        self, users: Sequences, k: int, allowed: Mask | None, exploration: Exploration | None
    ) -> pa.Table:
        scores, seen = self._scores(users)
        return self._lists(scores, users, k, seen, allowed, exploration)

    def _lists(
        self,
        scores: Scores,
        users: Sequences,
        k: int,
        hidden: Pairs,
        allowed: Mask | None,
        exploration: Exploration | None = None,
    ) -> pa.Table:
        if k < 1:
            raise InputError(f"k is {k}. Ask for at least one item.")
        catalogue = self.saved.catalogue
        if allowed is not None and 0 < np.count_nonzero(allowed) < _PICKED_SHARE * len(allowed):
            items, values, _ = top_items(scores, len(catalogue), k, hidden, np.flatnonzero(allowed))
        elif self._index is not None and len(users) and not isinstance(scores, Cosines):
            items, values = self._index.top_items(scores, k, hidden, allowed)
        else:
            items, values, _ = top_items(filtered(scores, allowed), len(catalogue), k, hidden)
        rows, places = np.nonzero(items >= 0)
        how_shown = {}
        if exploration is not None:
            pool = np.arange(len(catalogue)) if allowed is None else np.flatnonzero(allowed)
            items, ranks, chances, is_drawn = exploration.of(items, users.keys, hidden, pool)
            values = np.take_along_axis(values, ranks * ~is_drawn, axis=1)
            values[is_drawn] = score_pairs(
                scores, len(catalogue), Pairs(np.nonzero(is_drawn)[0], items[is_drawn])
            )
            how_shown = {"propensity": chances[rows, places], "randomized": is_drawn[rows, places]}
        if len(np.unique(rows)) < len(users):
            say(
                "Warning: some lists are empty, since no item is left that the user has not had. "
                "Set evaluation.exclude_seen=false to rank those too.",
                once="empty lists",
            )
        return pa.table(
            {
                "user": users.users.take(rows),
                "rank": places + 1,
                "item": catalogue.ids.take(items[rows, places]),
                "score": values[rows, places],
                "fallback": self.scorer.falls_back(users)[rows],
                **how_shown,
            }
        )

    def _events(self, request: Request) -> tuple[Sequences, NDArray[np.integer] | None]:
        """The users' events, and the items of an open basket."""
        users = None if request.users is None else self._users.find(id_array(request.users).unique())
        if users is not None and len(users) != 1 and (request.history is not None or request.features):
            raise InputError(f"A history or features can be added to one user, and {len(users)} are named.")
        basket = None
        if users is None or request.history is not None:
            columns = [field.column for field in self.scorer.model.fields.set if field.column]
            history = [] if request.history is None else request.history
            events = given_events(history, request.liked, columns, self.saved.times)
            indices = self._indices(events["item"].combine_chunks(), "the history")
            if self.config.data.baskets and self.config.data.split != "leave_one_out":
                order = baskets_in_order(events, indices, is_one_basket=users is not None)
                events, indices = events.take(order), indices[order]
            given = as_sequences(events, indices, self.config.data).only(indices >= 0)
            now = trend.now if (trend := self.saved.signals.trend) else None
            users, basket = (
                (given, None)
                if users is None
                else (with_basket(users, given, self.moment(request) or now), given.items)
            )
        if request.features:
            segments = self.saved.signals.of_users.get("segments")
            users = replace(
                users,
                features=feature_row(request.features, segments.settings["columns"] if segments else {}),
            )
        return users, basket

    def _similar(self, request: Request) -> tuple[Sequences, pa.Table]:
        """The nearest items by their vectors or, if the network is not served, by who liked them."""
        (item,) = self.saved.catalogue.indices_of_few(id_array([str(request.similar)]))
        if item < 0:
            example = self.saved.catalogue.ids[0].as_py()
            raise InputError(
                f"The model does not know the item {request.similar!r}. Its ids look like {example!r}."
            )
        asked = self._events(Request(history=[str(request.similar)]))[0]
        scores: Scores = Cosines(self._unit_vectors[item, None], self._unit_vectors)
        knn: Any = self.saved.signals.of_users.get("item_knn")
        if not self.saved.serves_network and knn.similarities[item : item + 1].any():
            scores = self.rankers.baselines["item_knn"].scores(asked)
        return asked, self._lists(scores, asked, request.k, Pairs.of(asked), self.allowed(request))

    @cached_property
    def _unit_vectors(self) -> torch.Tensor:
        return torch.nn.functional.normalize(self.scorer.rows[:, :-1], dim=1)

    @cached_property
    def _users(self) -> KnownUsers:
        return KnownUsers(self.log)

    @cached_property
    def _filter(self) -> AttributeFilter:
        return AttributeFilter(self.saved.attributes)

    def _known(self, ids: pa.Array, source: str) -> NDArray[np.int64]:
        indices = self._indices(ids, source)
        return indices[indices >= 0]

    def _indices(self, ids: pa.Array, source: str) -> NDArray[np.int64]:
        indices = self.saved.catalogue.indices_of_few(ids)
        if len(unknown := ids.filter(indices < 0)):
            examples = ", ".join(map(repr, unknown[:_IDS_NAMED].to_pylist()))
            say(
                f"Left out {len(unknown):,} of the {len(ids):,} items of {source}, "
                f"unknown to the model: {examples}",
                once=f"unknown items of {source}",
            )
        return indices
