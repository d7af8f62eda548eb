"""A ranker: the weighted sum of the network's score and the signals' terms. A baseline has few weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.network.batching.ragged import distinct
from lightning_ccf.recommender.ranking.config import NETWORK, POPULARITY
from lightning_ccf.recommender.ranking.scorers import Scorer, Scores, block_items
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import HeadTerm, PairTerm

# Users are weighted apart by how many of their events are on known items: none, a few, or more.
GROUP_STARTS = (0, 1, 6)
GROUP_NAMES = ("no history", "1 to 5 events", "6 or more events")
# For each term, its weight in each of those groups.
Weights = Mapping[str, Sequence[float]]
# The lists among so many of the commonest items show what it takes to get into a list.
_COMMONEST = 2048
# A sum in another order may differ by this much.
_ROUNDING = 1e-5


def groups_of(history: Sequences, items: int) -> NDArray[np.int64]:
    known = np.diff(np.concatenate([[0], np.cumsum(history.items < items)])[history.offsets])
    return np.searchsorted(GROUP_STARTS, known, side="right") - 1


def for_all(weights: Mapping[str, float]) -> dict[str, list[float]]:
    return {name: [weight] * len(GROUP_STARTS) for name, weight in weights.items()}


@dataclass(frozen=True, eq=False)
class WeightedScorer:
    """Scores by the weighted sum of the terms that `weights` names, plus a constant `offset`."""

    signals: Signals
    weights: Weights
    network: Scorer | None = None
    offset: float = 0.0

    @classmethod
    def of_popularity(cls, catalogue: Catalogue) -> "WeightedScorer":
        """The popularity signal alone, centred as the network's scores for a user without history are."""
        signals = Signals(catalogue)
        centre = signals.item_terms[POPULARITY].values[: catalogue.trained].mean(dtype=np.float64)
        return cls(signals, for_all({POPULARITY: 1.0}), offset=-float(centre))

    @property
    def catalogue(self) -> Catalogue:
        return self.signals.catalogue

    @cached_property
    def priors(self) -> Tensor:
        """[groups, items]: the weighted sum of the terms that are the same for every user."""
        total = np.full((len(GROUP_STARTS), len(self.catalogue)), self.offset, np.float32)
        for name in self.weights:
            if name in self.signals.item_terms:
                total += np.outer(
                    np.array(self.weights[name], np.float32), self.signals.item_terms[name].values
                )
        return torch.from_numpy(total)

    def scores(self, history: Sequences) -> "WeightedScores":
        groups = groups_of(history, len(self.catalogue))
        weights = {name: np.array(each, np.float32)[groups] for name, each in self.weights.items()}
        weights = {name: each for name, each in weights.items() if each.any()}
        terms = {
            name: each for name, each in self.signals.user_terms(history, weights).items() if name in weights
        }
        heads = {name: each.values for name, each in terms.items() if isinstance(each, HeadTerm)}
        head = torch.zeros(len(history), max((each.shape[1] for each in heads.values()), default=1))
        for name, values in heads.items():
            head[:, : values.shape[1]].addcmul_(
                torch.from_numpy(values), torch.from_numpy(weights[name])[:, None]
            )
        own = PairTerm(Pairs(*np.zeros((2, 0), np.int64)), np.zeros(0, np.float32))
        if pairs := {name: each for name, each in terms.items() if isinstance(each, PairTerm)}:
            # All such terms are for the same pairs: the user's own items.
            shared = next(iter(pairs.values())).pairs
            own = PairTerm(
                shared,
                np.sum([each.values * weights[name][shared.rows] for name, each in pairs.items()], axis=0),
            )
        network = self.network.scores(history) if self.network and NETWORK in weights else None
        scale = torch.from_numpy(weights.get(NETWORK, np.zeros(len(history), np.float32)))
        return WeightedScores(
            self.priors, torch.from_numpy(groups), head, own, network, scale, self.signals.look_alikes
        )


@dataclass(frozen=True)
class WeightedScores:
    """score[u, i] = scale[u] * network[u, i] + priors[groups[u], i] + head[u, i] + own[u, i]

    `head` [users, n] is for the n commonest items, and `own` for the items that the user has had. A new
    item gets a share of its closest look-alike's `head`.
    """

    priors: Tensor
    groups: Tensor
    head: Tensor
    own: PairTerm
    network: Scores | None
    scale: Tensor
    look_alikes: LookAlikes | None = None

    @property
    def block_items(self) -> int:
        if self.network:
            return self.network.block_items
        return max(block_items(len(self.groups)), self.head.shape[1])

    def shortlist(self, count: int) -> NDArray[np.int64] | None:
        """Without the network, an item that has no term for the user can lead only by its prior."""
        size, width = self.priors.shape[1], self.head.shape[1]
        if self.network is not None or 2 * width > size:
            return None
        if self.look_alikes is not None:
            return self._within_reach(count)
        best = self.priors[:, width:].topk(min(count, size - width)).indices.numpy().ravel() + width
        return distinct(np.concatenate([np.arange(width), self.own.pairs.items, best]))[0]

    def _within_reach(self, count: int) -> NDArray[np.int64] | None:
        """The items whose highest score for any user reaches the weakest list among the commonest ones."""
        if count > min(_COMMONEST, self.priors.shape[1]):
            return None
        floor = float(self.against(slice(_COMMONEST)).topk(count, sorted=False).values.min())
        highest = self._summed(self.priors.amax(0).numpy(), self.head.amax(0).numpy())
        is_kept = highest >= floor - _ROUNDING
        is_kept[self.own.pairs.items] = True
        return np.flatnonzero(is_kept)

    def against(self, items: slice | Tensor) -> Tensor:
        """Items that are given as a tensor must be sorted."""
        total, pairs = self.priors[:, items].index_select(0, self.groups), self.own.pairs
        numbers = (
            np.arange(*items.indices(self.priors.shape[1])) if isinstance(items, slice) else items.numpy()
        )
        if in_head := int(np.searchsorted(numbers, self.head.shape[1])):
            is_run = numbers[in_head - 1] - numbers[0] == in_head - 1
            total[:, :in_head] += self.head[
                :, slice(numbers[0], numbers[0] + in_head) if is_run else numbers[:in_head]
            ]
        if self.look_alikes is not None:
            which, donors, shares = self._lenders(numbers)
            total.numpy()[:, which] += self.head.numpy()[:, donors] * shares
        if len(pairs.items):
            columns = np.searchsorted(numbers, pairs.items).clip(max=len(numbers) - 1)
            inside = numbers[columns] == pairs.items
            total.numpy()[pairs.rows[inside], columns[inside]] += self.own.values[inside]
        if self.network is None:
            return total
        network = self.network.against(items)
        return total.to(network.device).addcmul_(network, self.scale[:, None].to(network.device))

    def of_one_user(self) -> NDArray[np.float32]:
        """What `against` gives for all items, where there is one user and no network."""
        total = self._summed(self.priors.numpy()[int(self.groups[0])], self.head.numpy()[0])
        total[self.own.pairs.items] += self.own.values
        return total

    def _summed(self, prior: NDArray[np.float32], head: NDArray[np.float32]) -> NDArray[np.float32]:
        total = prior.copy()
        total[: len(head)] += head
        if (new := self.look_alikes) is not None:
            total[new.span] += np.append(head, np.float32(0)).take(new.closest, mode="clip") * new.lent
        return total

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        cells = (rows.numpy(), items.numpy())
        total = self.priors[self.groups[rows], items] + torch.from_numpy(
            HeadTerm(self.head.numpy()).at(*cells) + self.own.at(*cells)
        )
        if self.look_alikes is not None:
            which, donors, shares = self._lenders(cells[1])
            total.numpy()[which] += self.head.numpy()[cells[0][which], donors] * shares
        return (
            total
            if self.network is None
            else total + self.network.paired(rows, items).cpu() * self.scale[rows]
        )

    def _lenders(self, items: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
        assert self.look_alikes is not None
        lenders = self.look_alikes.lenders(items)
        return tuple(each[lenders[1] < self.head.shape[1]] for each in lenders)
