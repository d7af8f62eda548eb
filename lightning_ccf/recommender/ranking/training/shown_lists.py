"""The training lists of the ranker of likes: what was shown after a past cut-off, beside what was not."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.batches import Array
from lightning_ccf.core.seeds import uniform
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.training.lists import NEVER, PastLists

# A list has room for so many shown items, and then as many that are drawn evenly from the catalogue.
_SHOWN = 16


@dataclass
class ShownLists(PastLists):
    """L lists of n items.

    Attributes:
        shown_in: [L, n], the split in which the item was shown, or a later number.
        liked: [L, n], whether it was liked then.
        log_items: [L], the log of the size of the catalogue that the others were drawn from.
    """

    shown_in: Array
    liked: Array
    log_items: Array

    @classmethod
    def of(
        cls, features: Features, history: Sequences, later: Sequences, _: int | None = None
    ) -> "ShownLists":
        size, events = len(features.catalogue), np.diff(history.offsets)
        later = later.only(later.items < size)
        owner = owners(later)
        # The earliest split comes first, so that later ones do not shape an earlier model's lists.
        order = np.lexsort((uniform(later.keys[owner], places(owner)), later.split, owner))
        kept = places(owner) < _SHOWN
        cells, chosen = (owner[kept], places(owner)[kept]), order[kept]
        draws = uniform(history.keys[:, None], events[:, None], size, np.arange(2 * _SHOWN))
        items = (draws * size).astype(np.int64)
        shown_in, liked = np.full(items.shape, NEVER, np.int8), np.zeros(items.shape, bool)
        items[cells], shown_in[cells], liked[cells] = (
            each[chosen] for each in (later.items, later.split, later.liked)
        )
        made, log_items = features.of(history), np.full(len(history), np.log(size), np.float32)
        lists = cls(made.users, made.with_items(items).astype(np.float16), shown_in, liked, log_items)
        return lists.take(lists.usable(NEVER - 1))

    def usable(self, through: int) -> NDArray[np.int64]:
        return np.flatnonzero((self.shown_in <= through).any(axis=1))

    def is_real(self, through: int) -> NDArray[np.bool_]:
        return (self.shown_in <= through) | (np.arange(2 * _SHOWN) >= _SHOWN)

    def labels(self, through: int) -> dict[str, Array]:
        """`gains` flags the shown items. In each list, the `drawn` ones weigh as much as those together."""
        shown = (self.shown_in <= through).astype(np.float32)
        drawn = shown.mean(axis=1, keepdims=True) * 2 * (np.arange(2 * _SHOWN) >= _SHOWN)
        return {"gains": shown, "liked": shown * self.liked, "drawn": drawn, "log_items": self.log_items}

    def likes_and_others(self, through: int) -> tuple[Array, Array]:
        shown = (self.shown_in <= through).astype(np.float32)
        return shown * self.liked, shown * ~self.liked
