"""What the ranker reads of a user, of an item, and of the two together, at the moment of a request."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.log.sequences import offsets_of
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.config import FIRST_STAGE
from lightning_ccf.recommender.ranking.item_features import ItemFeatures
from lightning_ccf.recommender.ranking.sharing import shared
from lightning_ccf.recommender.signals.neighbours import like_matrix
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import Floats, HeadTerm, PairTerm
from lightning_ccf.recommender.signals.weighted import WeightedScores

Columns = dict[str, NDArray[Any]]
# In a user's recent likes, one counts half as much after this many later events.
RECENT_EVENTS = 5
# These are places among the trend's half-lives.
_OWN_HALF_LIVES = (1, 3, 5)
# The user's mean of each of these item features is a feature of the user.
_TASTES = ("popularity", "trend", "age")
# The weight in the first stage of each score that is relative to the user's best.
FIRST_STAGE_WEIGHTS = {
    "ease": 0.7,
    "ease_recent": 0.3,
    "item_knn": 0.3,
    "item_knn_recent": 0.2,
    "segments": 0.3,
}


@dataclass(frozen=True)
class Names:
    """The names of the features, in the order of their columns, and which ranker reads them."""

    users: list[str]
    items: list[str]
    of_likes: bool = False


@dataclass(frozen=True, eq=False)
class Features:
    """The features of one set of signals.

    Attributes:
        repeats: Whether a user's own items are ranked, and so need features.
        by_time: Whether a request has a moment. If not, it follows the user's latest event at once.
    """

    signals: Signals
    repeats: bool
    by_time: bool
    of_likes: ClassVar[bool] = False

    @property
    def catalogue(self) -> Catalogue:
        return self.signals.catalogue

    @cached_property
    def items(self) -> ItemFeatures:
        return ItemFeatures.of(self.signals, self.repeats)

    @cached_property
    def names(self) -> Names:
        none: Any = np.zeros(0, np.int32)
        nobody = self.of(
            Sequences(pa.array([""]), np.zeros(1, np.uint64), offsets_of([0]), none, none > 0, none)
        )
        of_items = [*self.items.names, *nobody.of_pairs(np.zeros((1, 1), np.int64), np.zeros(1, np.int64))]
        return Names(list(nobody.of_users), of_items, self.of_likes)

    def read_of(self, history: Sequences) -> Sequences:
        """The events that the ranker and its network read."""
        return history

    @shared
    def of(self, history: Sequences) -> "UserFeatures":
        return UserFeatures(self, history)


class UserFeatures:
    """The features of a block of users."""

    def __init__(self, features: Features, history: Sequences) -> None:
        self._signals, self._items, size = features.signals, features.items, len(features.catalogue)
        own, clock = OwnItems.among(history, size), _Clock(history, self._signals, features.by_time)
        # All of a basket's items are equally recent, whatever the order of its lines.
        has_baskets = features.by_time and history.times is not None
        by_basket = replace(own, last=clock.ends_of_visits[own.last]) if has_baskets else own
        self._likes = {"": like_matrix(history, size, own=own)}
        if not features.of_likes:
            self._likes["_recent"] = like_matrix(history, size, RECENT_EVENTS, by_basket)
        self._heads = {
            name + suffix: signal.scores(likes)  # type: ignore[attr-defined]
            for name in ("ease", "item_knn")
            if (signal := self._signals.of_users[name])
            for suffix, likes in self._likes.items()
        }
        if segments := self._signals.of_users.get("segments"):
            self._heads["segments"] = segments.terms(history)["segments"].values
        self._best = {name: each.max(axis=1, initial=1e-6) for name, each in self._heads.items()}
        self.of_users = self._of_users(history, own, clock)
        self._pairs, self._own = own, _of_own_items(own, clock) if features.repeats else {}

    @cached_property
    def users(self) -> Floats:
        """[users, features]: those that concern no item."""
        return np.stack(list(self.of_users.values()), axis=1, dtype=np.float32)

    def _of_users(self, history: Sequences, own: OwnItems, clock: "_Clock") -> Columns:
        events, distinct = np.diff(history.offsets), np.bincount(own.rows, minlength=len(history))
        columns = {
            "events": np.log1p(events),
            "is_new": np.bincount(owners(history), history.items < len(self._items.prior), len(history)) == 0,
            "items": np.log1p(distinct),
            "repeat_rate": np.bincount(own.rows, own.likes - 1, len(history)) / (events + 1),
        }
        for name in (each for each in _TASTES if each in self._items.names):
            values = self._items.values[own.items, self._items.names.index(name)]
            columns[f"mean_{name}"] = np.bincount(own.rows, values, len(history)) / (distinct + 1)
        if clock.half_lives:
            columns |= {
                "visits": np.log1p(clock.visits),
                "idle": np.log1p(clock.idle / clock.half_lives[-1]),
                "idle_seconds": np.log1p(clock.idle / 1e9),
                "tenure": np.log1p(clock.tenure / clock.half_lives[-1]),
            }
        return columns

    @cached_property
    def first_stage(self) -> WeightedScores:
        """A fixed sum of trend, neighbours and own items, whose highest are the candidates."""
        head = torch.zeros(len(self.users), max(each.shape[1] for each in self._heads.values()))
        for name, values in self._heads.items():
            weights = torch.from_numpy(FIRST_STAGE_WEIGHTS[name] / self._best[name])[:, None]
            head[:, : values.shape[1]].addcmul_(torch.from_numpy(values), weights)
        own = PairTerm(Pairs(*np.zeros((2, 0), np.int64)), np.zeros(0, np.float32))
        if self._own:
            own = PairTerm(self._pairs, _own_strength(self._own))
        priors, groups = torch.from_numpy(self._items.prior)[None], torch.zeros(len(head), dtype=torch.int64)
        return WeightedScores(priors, groups, head, own, None, groups, self._signals.look_alikes)

    def with_items(self, items: NDArray[np.int64], users: NDArray[np.int64] | None = None) -> Floats:
        """[rows, n, features]: all that concerns the `items` [rows, n] of the `users` [rows], or of each."""
        users = np.arange(len(items)) if users is None else users
        pairs = np.stack(list(self.of_pairs(items, users).values()), axis=-1, dtype=np.float32)
        return np.concatenate([self._items.values[items], pairs], axis=-1)

    def of_pairs(self, items: NDArray[np.int64], users: NDArray[np.int64]) -> Columns:
        rows, columns = users[:, None], {FIRST_STAGE: self._items.prior[items]}
        donors, shares = items.copy(), np.ones(items.shape, np.float32)
        if self._signals.look_alikes is not None:
            which, lenders, lent = self._signals.look_alikes.lenders(items.ravel())
            donors.flat[which], shares.flat[which] = lenders, lent
        for name, values in self._heads.items():
            scores = HeadTerm(values).at(rows, donors) * shares
            columns[name] = np.arcsinh(10 * scores)
            columns[f"{name}_relative"] = (scores / self._best[name][rows]).clip(-1)
        assert self._signals.tastes is not None
        columns["taste"] = self._signals.tastes.cosines(self._likes[""], donors, users)
        if self._signals.attributes is not None:
            for suffix, likes in self._likes.items():
                columns[f"likeness{suffix}"] = self._signals.attributes.likeness(likes, items, users)
        if self._own:
            numbers: Any = np.arange(1, len(self._pairs.items) + 1)
            places = PairTerm(self._pairs, numbers).at(rows, items).astype(int)
            columns |= {
                name: np.append(0, each).astype(np.float32)[places] for name, each in self._own.items()
            }
        return columns | {FIRST_STAGE: first_stage_of(columns[FIRST_STAGE], columns)}


def first_stage_of(prior: NDArray[Any], columns: Columns) -> Floats:
    """The first stage's score, from the items' `prior` and the features of their pairs."""
    for name in (each.removesuffix("_relative") for each in columns if each.endswith("_relative")):
        prior = prior + FIRST_STAGE_WEIGHTS[name] * columns[f"{name}_relative"]
    return prior + _own_strength(columns) if "had" in columns else prior


def _own_strength(own: Columns) -> Floats:
    """What the first stage adds for an item that the user has liked."""
    likes = np.expm1(own.get("had_lately:0", own["had_often"])) / 3
    return (0.3 * own["had"] + np.sqrt(likes)).astype(np.float32)


class _Clock:
    """How long before their user's request the events lie, in nanoseconds. A visit is a time with events."""

    def __init__(self, history: Sequences, signals: Signals, by_time: bool) -> None:
        self.half_lives = signals.trend.half_lives if signals.trend else []
        owner, now = owners(history), signals.trend.now if signals.trend else 0
        moments = np.full(len(history), now) if history.moments is None else history.moments
        # A history without times is taken to be recent.
        times = moments[owner] if history.times is None else history.times
        starts, ends, has_events = history.offsets[:-1], history.offsets[1:], np.diff(history.offsets) > 0
        latest = np.where(has_events, np.append(times, 0)[ends - 1], moments)
        moments = np.maximum(moments, latest) if by_time else latest
        self.ago = np.maximum(moments[owner] - times, 0).astype(np.float64)
        self.idle = (moments - latest).astype(np.float64)
        self.tenure = np.append(self.ago, 0)[starts] * has_events
        visit = offsets_of((np.diff(times, prepend=0) != 0) | (np.diff(owner, prepend=-1) != 0))
        self.visits, self.visits_since = visit[ends] - visit[starts], visit[ends][owner] - visit[1:]
        self.ends_of_visits = np.searchsorted(visit[1:], visit[1:], side="right") - 1


def _of_own_items(own: OwnItems, clock: _Clock) -> Columns:
    """For each pair. All are 0 for an item that the user has not liked."""
    columns = {"had": np.ones(len(own.likes)), "had_often": np.log1p(own.likes)}
    if not clock.half_lives:
        return columns
    for number, place in enumerate(_OWN_HALF_LIVES):
        decayed = own.summed(np.exp2(-clock.ago[own.events] / clock.half_lives[place]))
        columns[f"had_lately:{number}"] = np.log1p(3 * decayed)
    since, first = (clock.ago[each] / clock.half_lives[-1] for each in (own.last, own.first))
    cycle = (first - since) / np.maximum(own.likes - 1, 1)
    return columns | {
        "had_per_visit": np.sqrt(own.likes / (clock.visits[own.rows] + 1)),
        "had_in_late_visits": np.log1p(own.summed(np.exp2(-clock.visits_since[own.events] / RECENT_EVENTS))),
        "visits_since": np.log1p(clock.visits_since[own.last]),
        "time_since": np.log1p(since),
        "cycle": np.log1p(cycle),
        "due": np.log1p(since / (cycle + 1)) * (cycle > 0),
    }
