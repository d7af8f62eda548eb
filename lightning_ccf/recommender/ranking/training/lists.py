"""The ranker's training lists: candidates at a past cut-off, and which of them were then liked."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.core.batches import Array, Arrays, map_leaves
from lightning_ccf.core.seeds import mix, uniform
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.ranking.two_stages import CANDIDATES
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.terms import PairTerm
from lightning_ccf.store.tensor_file import read_tensors, write_tensors

# A list keeps the first stage's best and up to so many other liked candidates, and a sample of the rest.
_LENGTH, _ALWAYS_KEPT, _LIKED_KEPT = 72, 16, 24
NEVER = len(SPLIT_NAMES)
# A like at the end of its window counts this much, since it follows more from news that no feature has.
_AT_THE_END = 0.25
PADDING = -1e4
# Where histories roll, a user makes up to so many requests after one cut-off.
_MOST_VISITS = 8
# The NDCG of a list is its hits' discounts over this, by the number of items that there were to find.
IDEAL = np.append(1, np.cumsum(1 / np.log2(np.arange(LIST_LENGTH) + 2))).astype(np.float32)


@dataclass
class PastLists(Arrays, ABC):
    """L lists of n items, with the features `users` [L, Fu] and, in half precision, `items` [L, n, Fi].

    A method's `through` is the last split that the model may learn.
    """

    users: Array
    items: Array

    def __len__(self) -> int:
        return len(self.users)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def take(self, rows: NDArray[np.integer]) -> Self:
        return map_leaves(self, lambda array: array[rows])

    def write(self, file: Location) -> None:
        write_tensors(file, {name: torch.from_numpy(each) for name, each in vars(self).items()})

    @classmethod
    def read(cls, file: Location) -> Self:
        return cls(**{name: each.numpy() for name, each in read_tensors(file, mapped=True)[0].items()})

    @abstractmethod
    def usable(self, through: int) -> NDArray[np.int64]:
        """The rows that have something to learn from."""

    @abstractmethod
    def is_real(self, through: int) -> NDArray[np.bool_]:
        """[L, n]: False for padding."""

    @abstractmethod
    def labels(self, through: int) -> dict[str, Array]:
        """What the ranker's loss reads. It is a mean over the `gains` [L, n]."""

    @abstractmethod
    def likes_and_others(self, through: int) -> tuple[Array, Array]:
        """Each [L, n]: what an item weighs as an example of a like, and of none."""


@dataclass
class Lists(PastLists):
    """The first stage's candidates.

    Attributes:
        log_weights: [L, n], the log of how many candidates each one stands for.
        liked_in: [L, n], the split in which the user first liked it, or a later number.
        promptness: [L, n], what that like counts for, by how soon it came.
        targets: [L, splits], how many items they had liked by the end of each split, candidates or not.
    """

    log_weights: Array
    liked_in: Array
    promptness: Array
    targets: Array

    def usable(self, through: int) -> NDArray[np.int64]:
        return np.flatnonzero((self.liked_in <= through).any(axis=1))

    def is_real(self, through: int) -> NDArray[np.bool_]:
        return self.log_weights > PADDING

    def labels(self, through: int) -> dict[str, Array]:
        return {"log_weights": self.log_weights, "gains": self.gains(through)}

    def likes_and_others(self, through: int) -> tuple[Array, Array]:
        gains = self.gains(through)
        return gains, np.exp(self.log_weights.astype(np.float32)) * (gains == 0)

    def gains(self, through: int) -> NDArray[np.float32]:
        """[L, n]: what each candidate, and those that it stands for, would add to the NDCG in first place.

        A list's gains sum to 1 at most, as its NDCG does. Else a few users who like everything would rule.
        """
        liked = (self.liked_in <= through) * np.exp(self.log_weights, dtype=np.float32)
        gains = liked / IDEAL[self.targets[:, through, None].clip(max=LIST_LENGTH)]
        gains *= self.promptness
        return gains / gains.sum(axis=1, keepdims=True).clip(1)


def requests_at(
    users: Sequences, cut: CutOff, end: int | None, horizon: Horizon, most: int, of_likes: bool = False
) -> Iterator[tuple[Sequences, Sequences]]:
    """About `most` histories at the cut-off, each with the likes that followed it before the time `end`.

    The ranker `of_likes` gets all that the old recommender showed, liked or not.
    """
    salt = cut.moment or cut.last_likes or cut.draw

    def divided(users: Sequences) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        earlier = cut.is_earlier(users)
        asked = ~earlier & (~users.at_random if of_likes else users.liked) & (users.split <= cut.through)
        asked &= True if users.counted is None else users.counted
        if end is not None and users.times is not None:
            asked &= users.times < end
        if cut.last_likes:
            asked[asked] = places(owners(users)[asked]) == 0
        return earlier, asked

    active = np.unique(owners(users)[divided(users)[1]])
    users = users.take(np.sort(active[np.argsort(mix(users.keys[active], salt), kind="stable")[:most]]))
    visits = min(_MOST_VISITS, -(-most // max(1, len(users))))
    return horizon.requests(users, *divided(users), cut.moment, visits)


def lists_of(features: Features, history: Sequences, later: Sequences, window: int | None = None) -> Lists:
    """The lists of those requests for which a candidate was liked `later`. It alone is read of the future."""
    made, rows = features.of(history), np.arange(len(history))[:, None]
    seen = Pairs.seen(history, not features.repeats)
    items = top_items(made.first_stage, features.catalogue.trained, CANDIDATES, seen)[0]
    items = np.pad(items, ((0, 0), (0, max(0, _LENGTH - items.shape[1]))), constant_values=-1)
    liked = OwnItems.among(later, np.iinfo(np.int32).max)
    splits = later.split[liked.first]
    liked_in = NEVER - PairTerm(liked, (NEVER - splits).astype(np.float32)).at(rows, items).astype(np.int8)
    draws = uniform(history.keys[:, None], np.diff(history.offsets)[:, None], np.arange(items.shape[1]))
    # Only a list's earliest split decides what is kept, so that later ones do not shape an earlier model's.
    earliest = liked_in.min(axis=1, keepdims=True).clip(max=NEVER - 1)
    kept, log_weights = _thinned(items >= 0, liked_in <= earliest, draws)
    items, liked_in, log_weights = items[rows, kept], liked_in[rows, kept], log_weights[rows, kept]
    waits = np.zeros(items.shape, np.float32)
    if window is not None and later.times is not None and history.moments is not None:
        waited = (later.times[liked.first] - history.moments[liked.rows]) / window
        waits = PairTerm(liked, waited.astype(np.float32)).at(rows, items)
    lists = Lists(
        made.users,
        made.with_items(items.clip(0)).astype(np.float16),
        log_weights.astype(np.float16),
        liked_in,
        (_AT_THE_END**waits).astype(np.float16),
        np.stack(
            [np.bincount(liked.rows[splits <= each], minlength=len(history)) for each in range(NEVER)], 1
        ),
    )
    return lists.take(lists.usable(NEVER - 1))


def _thinned(
    is_real: NDArray[np.bool_], is_liked: NDArray[np.bool_], draws: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The columns that each list keeps, and the log of how many candidates every column stands for."""
    is_kept = is_real & (np.arange(is_real.shape[1]) < _ALWAYS_KEPT)
    log_weights, rest = np.where(is_kept, 0, PADDING), is_real & ~is_kept
    for kind, length in ((rest & is_liked, _ALWAYS_KEPT + _LIKED_KEPT), (rest & ~is_liked, _LENGTH)):
        count, room = kind.sum(axis=1, keepdims=True), length - is_kept.sum(axis=1, keepdims=True)
        drawn = kind & (np.where(kind, draws, 1).argsort(axis=1).argsort(axis=1) < room)
        log_weights = np.where(drawn, np.log((count / room).clip(1)), log_weights)
        is_kept = is_kept | drawn
    return np.argsort(~is_kept, axis=1, kind="stable")[:, :_LENGTH], log_weights
