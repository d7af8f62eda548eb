"""An item without events borrows from the trained items whose attributes are most like its own."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import embedding_bag

from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.scorers import item_blocks
from lightning_ccf.recommender.signals.attributes import Attributes

_LOOK_ALIKES = 5
# The commonest items are searched, as many as this many comparisons allow.
_COMPARISONS = 2**28
_LEAST_SEARCHED = 500
_BLOCK_FLOATS = 2**22
# A cosine lower by this much counts e times less.
_TEMPERATURE = 0.02


@dataclass(frozen=True, eq=False)
class LookAlikes:
    """For each of the new `items`: its `donors` [items, k], their `shares`, and the closest one's cosine."""

    items: NDArray[np.int64]
    donors: NDArray[np.int64]
    shares: NDArray[np.float32]
    closeness: NDArray[np.float32]

    @classmethod
    def find(
        cls, attributes: Attributes | None, trained: int, described: NDArray[np.int64]
    ) -> "LookAlikes | None":
        """`described` are the items that have attributes."""
        items = np.sort(described[described >= trained])
        return cls.of(items, attributes, trained) if len(items) and attributes is not None else None

    @classmethod
    def of(cls, items: NDArray[np.int64], attributes: Attributes, trained: int) -> "LookAlikes":
        searched = min(trained, max(_LEAST_SEARCHED, _COMPARISONS // len(items)))
        cosines_of, tops = attributes.cosines_with(searched), []
        # Among equals, the commonest.
        penalties = 1e-3 * torch.arange(searched) / searched
        for block in item_blocks(len(items), max(1, _BLOCK_FLOATS // searched)):
            cosines = torch.from_numpy(cosines_of(items[block])).sub_(penalties)
            tops.append(cosines.topk(min(_LOOK_ALIKES, searched)))
        cosines, found = (torch.cat(part) for part in zip(*tops, strict=True))
        shares = (cosines / _TEMPERATURE).softmax(1)
        return cls(items, found.numpy(), shares.numpy(), cosines[:, 0].clamp(0, 1).numpy())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @torch.no_grad()
    def lend_rows(self, model: RecommenderModel) -> None:
        """Move each new item's vector and bias towards its donors', by as much as they are alike."""
        items, donors = torch.from_numpy(self.items), torch.from_numpy(self.donors)
        lenders = model.item_rows(slice(int(donors.max()) + 1))
        lent = embedding_bag(donors, lenders, mode="sum", per_sample_weights=torch.from_numpy(self.shares))
        moved = torch.from_numpy(self.closeness).unsqueeze(1) * (lent - model.item_rows(items))
        # The table may be a view of a checkpoint's file.
        model.table = model.table.index_add(0, items, moved)

    @cached_property
    def lent(self) -> NDArray[np.float32]:
        """The share of a donor's counts and terms that each new item gets. Those of one donor divide it."""
        return (self.closeness**4 / np.bincount(self.donors[:, 0])[self.donors[:, 0]]).astype(np.float32)

    @cached_property
    def closest(self) -> NDArray[np.int64]:
        return self.donors[:, 0].copy()

    @cached_property
    def span(self) -> slice | NDArray[np.int64]:
        """The `items` as an index. They mostly follow each other, and a slice is then far quicker."""
        first, last = self.items[0], self.items[-1]
        return slice(first, last + 1) if last - first == len(self.items) - 1 else self.items

    def with_lent(self, counts: NDArray[Any]) -> NDArray[np.float32]:
        """Counts [items], with those of the new items filled in."""
        filled = counts.astype(np.float32)
        filled[self.items] = (counts[self.donors] * self.shares).sum(axis=1) * self.lent
        return filled

    def lenders(
        self, items: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
        """Which of the `items` are new, the closest donor of each of those, and the share that it lends."""
        which = np.flatnonzero(items >= self.items[0])
        is_run = isinstance(self.span, slice)
        places = items[which] - self.items[0] if is_run else np.searchsorted(self.items, items[which])
        places = np.minimum(places, len(self.items) - 1)
        is_new = self.items[places] == items[which]
        return which[is_new], self.closest[places[is_new]], self.lent[places[is_new]]
