"""Whom a request is for: known users with their logged events, and whatever the caller adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.histories import (
    as_sequences,
    baskets_in_order,
    feature_row,
    given_events,
    id_array,
    places_of,
    with_basket,
)
from lightning_ccf.recommender.serving.request import Request
from lightning_ccf.recommender.serving.rules import RuleReader


@dataclass(frozen=True)
class Askers:
    """`context` names the columns that the model reads of an event. `known` finds users of the log by id."""

    saved: SavedRecommender
    config: LogConfig
    context: Sequence[str]
    rules: RuleReader
    known: Callable[[pa.Array], Sequences]

    def events(self, request: Request) -> tuple[Sequences, NDArray[np.integer] | None]:
        """The users' events, and the items of an open basket."""
        history, liked, basket = request.history, request.liked, request.basket
        if request.users is None:
            users = self.given([] if history is None else history, liked, "the history")
            liked = None
        else:
            users = self.known(id_array(request.users).unique())
            if history is not None and basket is not None:
                raise InputError(
                    "Beside a user, a history is their open basket. Give it or `basket`, not both."
                )
            basket = basket if history is None else history
            if len(users) != 1 and (basket is not None or request.features):
                raise InputError(
                    f"A history or features can be added to one user, and {len(users)} are named."
                )
        in_basket = None
        if basket is not None:
            now = trend.now if (trend := self.saved.signals.trend) else None
            source = "the history" if request.basket is None else "the basket"
            added = self.given(basket, liked, source, is_one_basket=True)
            users, in_basket = with_basket(users, added, self.rules.moment(request) or now), added.items
        if request.features:
            segments = self.saved.signals.of_users.get("segments")
            users = replace(
                users,
                features=feature_row(request.features, segments.settings["columns"] if segments else {}),
            )
        return users, in_basket

    def given(
        self, history: Any, liked: Sequence[bool] | None, source: str, is_one_basket: bool = False
    ) -> Sequences:
        events = given_events(history, liked, self.context, self.saved.times)
        indices = places_of(self.saved.catalogue, events["item"].combine_chunks(), source)
        if self.config.baskets and self.config.split != "leave_one_out":
            order = baskets_in_order(events, indices, is_one_basket)
            events, indices = events.take(order), indices[order]
        return as_sequences(events, indices, self.config).only(indices >= 0)
