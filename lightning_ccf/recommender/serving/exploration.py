"""Fills a few slots of each list at random, and gives each row its exact chance of being in the list."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.recommender.evaluation.batch import Pairs

_SLOTS, _ITEMS = derive_seed("explored slots"), derive_seed("explored items")


class Explored(NamedTuple):
    """Each is [users, k]. `items` has -1 where a list is short, and `ranks` their places among the best."""

    items: NDArray[np.int64]
    ranks: NDArray[np.int64]
    propensities: NDArray[np.float64]
    randomized: NDArray[np.bool_]


@dataclass(frozen=True)
class Exploration:
    """Each slot is drawn with chance `share`. The draws follow from the user and the `day` alone.

    The best items keep their order in the other slots, so the last ones drop out. A drawn slot gets any
    allowed item that is not in the list, each with the same chance.
    """

    share: float
    day: int

    def __post_init__(self) -> None:
        if isinstance(self.share, bool) or not 0 <= self.share <= 1:
            raise InputError(
                f"The share to explore is {self.share}. Give one from 0 to 1, such as 0.05 for 5%."
            )

    def of(
        self, best: NDArray[np.int64], keys: NDArray[np.uint64], hidden: Pairs, allowed: NDArray[np.int64]
    ) -> Explored:
        """`best` [users, k] are the plain lists, from the sorted `allowed` less the `hidden`."""
        slots, lengths = np.arange(best.shape[1]), (best >= 0).sum(axis=1)
        is_drawn = (uniform(_SLOTS, self.day, keys[:, None], slots) < self.share) & (best >= 0)
        # From here on, an item is its place among the allowed ones.
        places = np.searchsorted(allowed, hidden.items)
        is_allowed = np.append(allowed, -1)[places] == hidden.items
        codes = np.unique(Pairs(hidden.rows, places).codes()[is_allowed])
        starts = np.searchsorted(codes >> 32, np.arange(len(best) + 1))
        ranks = np.where(is_drawn, 0, np.cumsum(~is_drawn, axis=1) - 1)
        items = np.where(best >= 0, np.take_along_axis(best, ranks, axis=1), -1)
        for user in np.flatnonzero(is_drawn.any(axis=1)).tolist():
            kept = items[user, ~is_drawn[user] & (best[user] >= 0)]
            taken = np.sort(
                np.append(codes[starts[user] : starts[user + 1]] & 0xFFFFFFFF, np.searchsorted(allowed, kept))
            )
            for slot in np.flatnonzero(is_drawn[user]):
                free = int(uniform(_ITEMS, self.day, keys[user], slot)[0] * (len(allowed) - len(taken)))
                before = np.searchsorted(taken - np.arange(len(taken)), free, side="right")
                items[user, slot], taken = allowed[free + before], np.insert(taken, before, free + before)
                # An item that had dropped out may be drawn again, and then has the chance of its rank.
                ranks[user, slot] = (
                    np.append(best[user, : lengths[user]], items[user, slot])
                    .tolist()
                    .index(items[user, slot])
                )
        others = len(allowed) - np.diff(starts) - lengths
        chances = np.zeros(best.shape)
        for user in range(len(best)):
            length = int(lengths[user])
            chances[user, :length] = _chances(self.share, length, int(others[user]))[ranks[user, :length]]
        return Explored(items, ranks, chances, is_drawn)


@lru_cache(maxsize=4096)
def _chances(share: float, length: int, others: int) -> NDArray[np.float64]:
    """For each of the `length` best items, and then for any of the `others`, its chance to be listed.

    With n drawn slots, the best length - n are kept, and every other item has a chance of n / (others + n).
    """
    drawn = np.arange(length + 1)
    weights = np.diff(bdtr(drawn, length, share), prepend=0)
    is_kept = np.arange(length + 1)[:, None] < length - drawn
    return (np.where(is_kept, 1, drawn / np.maximum(others + drawn, 1)) @ weights).clip(max=1)
