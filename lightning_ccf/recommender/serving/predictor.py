"""Recommendations in the user's own ids, from a saved model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.horizon import USERS_PER_BLOCK
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.scorers import Cosines, Scores
from lightning_ccf.recommender.ranking.two_stages import TwoStages, gives_chances
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.askers import Askers
from lightning_ccf.recommender.serving.candidates import Candidates
from lightning_ccf.recommender.serving.choosing import Chooser
from lightning_ccf.recommender.serving.filters import Where
from lightning_ccf.recommender.serving.histories import (
    Ids,
    id_array,
)
from lightning_ccf.recommender.serving.index import ItemIndex
from lightning_ccf.recommender.serving.index_tuning import tuned
from lightning_ccf.recommender.serving.known_users import KnownUsers
from lightning_ccf.recommender.serving.listing import Lister
from lightning_ccf.recommender.serving.one_user import OneUser
from lightning_ccf.recommender.serving.reasons import NEAR
from lightning_ccf.recommender.serving.request import Boosts, Caps, Request
from lightning_ccf.recommender.serving.rules import RuleReader, Rules
from lightning_ccf.store.formats import PREPARED

if TYPE_CHECKING:
    import pandas as pd

# More users' neighbour scores would pass 32 MiB, above which the allocator maps fresh pages every time.
_USERS_AT_ONCE = 256


class Recommender:
    """What `load` gives for a recommender's run. `recommend` and `set_stock` are its public methods."""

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
        found = None if index is None else ItemIndex.read(index, self.saved.fingerprint, self.rankers)
        served = self.rankers.served
        chooser = Chooser(len(self.saved.catalogue), gives_chances(served), OneUser(self.scorer), found)
        self._lister = Lister(self.saved, self.rankers, chooser, config.evaluation.excludes_seen)
        self.rules = RuleReader(self.saved, isinstance(served, TwoStages) and served.features.by_time)
        context = [field.column for field in self.scorer.model.fields.set if field.column]
        self._askers = Askers(self.saved, config.data, context, self.rules, lambda ids: self._users.find(ids))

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

    def warm_up(self) -> None:
        """Do now what the first requests would wait for."""
        self.answer(Request(history=self.saved.catalogue.ids[:1]))
        if not isinstance(self._pinned_log, InputError):
            self._users.read_ahead()

    def set_stock(self, items: Ids | None) -> None:
        """From now on, recommend only these items. None allows all again."""
        self.rules.stock = None if items is None else self.rules.only(items, "the stock list")

    def recommend(
        self,
        users: Ids | None = None,
        *,
        history: Any = None,
        liked: Sequence[bool] | None = None,
        basket: Ids | None = None,
        features: Mapping[str, Any] | None = None,
        similar: str | int | None = None,
        k: int = 10,
        candidates: Any = None,
        items: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
        boost: Boosts | None = None,
        at_most: Caps | None = None,
        new_only: bool = False,
        at: Any = None,
        explore: float | None = None,
        reasons: bool = False,
    ) -> "pd.DataFrame":
        """The top `k` items as rows of `user, rank, item, score, fallback`.

        Args:
            users: Ids of users of the log.
            history: A new user's item ids, oldest first, or a DataFrame with `item` and any of `liked`,
                `rating`, `time` and the context columns. Beside one of `users`, it is their open basket.
            liked: Whether each event of the history is a like. Unset: by its rating, or else yes.
            basket: The items of an open basket, of a guest or of one of `users`. They are not recommended.
            features: A new user's features, by the column names of `data.user_features`.
            similar: In place of a user, an item whose nearest items are wanted.
            candidates: The only items to score: a list, a dict of lists by user, or a DataFrame with `user`
                and `item`. They are scored even if the user has had them.
            items: An allow-list of item ids.
            exclude: Item ids to leave out.
            where: Conditions on item attributes, such as `["genre=Drama", "price<=20"]` or a dict of values.
            boost: Factors on the chances of the items that meet a condition, such as `"brand=Own:1.5"`.
            at_most: How many items of one value of a column a list may hold, such as `"brand=2"`.
            new_only: Whether to leave out the items that the user has had.
            at: The time of the request. Unset: the end of the log.
            explore: Each slot's chance to get a random item. It adds the columns `propensity` and
                `randomized`. The draws follow from the user and the day of `at`, or else today, in UTC.
            reasons: Whether to add the columns `reason` and `because_of`.

        `fallback` is True where the model knows no event of the user.
        """
        return self.answer(Request.among(locals()))[1].to_pandas(use_threads=False)

    def answer(self, request: Request) -> tuple[Sequences, pa.Table]:
        """The events of the users that the request names, and their lists."""
        if request.names_someone == (request.similar is not None):
            raise InputError("Give either users or a history, a basket or features, or else a similar item.")
        if request.explore is not None and request.users is None:
            raise InputError("Exploration is drawn for each user, so name one. The id may be new to the log.")
        given = self.candidates(request)
        if request.similar is not None:
            return self._similar(request, given)
        if given is not None and request.has_candidates_by_user and request.users is None:
            request = replace(request, users=[str(user) for user in given.items])
        users, basket = self._askers.events(request)
        return users, self.table(users, self.rules(request, basket), given)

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

    def candidates(self, request: Request) -> Candidates | None:
        return None if request.candidates is None else Candidates.of(request, self.saved.catalogue)

    def table(self, users: Sequences, rules: Rules, given: Candidates | None = None) -> pa.Table:
        if rules.moment is not None:
            users = replace(users, moments=np.full(len(users), rules.moment))
        if not len(users):
            # A network takes no empty batch, so one user without events gives the columns.
            return self._block(self._askers.given([], None, "the history"), rules, None)[:0]
        if len(users) <= _USERS_AT_ONCE:
            return self._block(users, rules, given)
        blocks = np.array_split(np.arange(len(users)), range(_USERS_AT_ONCE, len(users), _USERS_AT_ONCE))
        return pa.concat_tables(self._block(users.take(rows), rules, given) for rows in blocks)

    def measured_index(self) -> tuple[ItemIndex, dict[str, float]]:
        """A new index, and how it does on a sample of the log's users."""
        return tuned(ItemIndex.built(self.rankers), self._scores, self.log.sequences(0, 2 * USERS_PER_BLOCK))

    def _scores(self, users: Sequences) -> tuple[Scores, Pairs]:
        """Also the pairs that the lists leave out."""
        seen = Pairs.seen(users, self.config.evaluation.excludes_seen)
        return self.rankers.served.scores(users), seen

    @torch.inference_mode()
    def _block(self, users: Sequences, rules: Rules, given: Candidates | None) -> pa.Table:
        hidden = Pairs.seen(users, rules.new_only or (self.config.evaluation.excludes_seen and given is None))
        return self._lister.table(self.rankers.served.scores(users), users, hidden, rules, given)

    def _similar(self, request: Request, given: Candidates | None) -> tuple[Sequences, pa.Table]:
        """The nearest items by their vectors or, if the network is not served, by who liked them."""
        (item,) = self.saved.catalogue.indices_of_few(id_array([str(request.similar)]))
        if item < 0:
            example = self.saved.catalogue.ids[0].as_py()
            raise InputError(
                f"The model does not know the item {request.similar!r}. Its ids look like {example!r}."
            )
        asked = self._askers.given([str(request.similar)], None, "the history")
        scores: Scores = Cosines(self._unit_vectors[item, None], self._unit_vectors)
        knn: Any = self.saved.signals.of_users.get("item_knn")
        if not self.saved.serves_network and knn.similarities[item : item + 1].any():
            scores = self.rankers.baselines["item_knn"].scores(asked)
        chooser = replace(self._lister.chooser, of_chances=False, index=None)
        lister = replace(self._lister, chooser=chooser, reason=NEAR)
        return asked, lister.table(scores, asked, Pairs.of(asked), self.rules(request), given)

    @cached_property
    def _unit_vectors(self) -> torch.Tensor:
        return torch.nn.functional.normalize(self.scorer.rows[:, :-1], dim=1)

    @cached_property
    def _users(self) -> KnownUsers:
        return KnownUsers(self.log)
