"""The served scorer: cheap scores propose candidates, and a ranker orders those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.boosting import Trees
from lightning_ccf.recommender.ranking.features import Features, UserFeatures
from lightning_ccf.recommender.ranking.scorers import Scorer, Scores, block_items

CANDIDATES, NETWORK_CANDIDATES = 150, 50
_PAIRS_AT_ONCE = 2**13
_FLOATS_PER_PAIR = 8

Items = NDArray[np.int64]
# From a source's scores and a count to each user's best items, with -1 where there are too few.
Retrieve = Callable[[Scores, int], Items]


@dataclass(frozen=True, eq=False)
class FirstStage:
    """Scores by the fixed sum that proposes the candidates."""

    features: Features

    @property
    def catalogue(self) -> Catalogue:
        return self.features.catalogue

    def scores(self, history: Sequences) -> Scores:
        return self.features.of(history).first_stage


@dataclass(frozen=True, eq=False)
class TwoStages:
    """`ranker` takes the features of users and of items, and the `network`'s scores if there is one."""

    features: Features
    ranker: Callable[..., Tensor]
    network: Scorer | None = None

    @property
    def catalogue(self) -> Catalogue:
        return self.features.catalogue

    def scores(self, history: Sequences) -> "RankedScores":
        features = self.features.of(history)
        network = self.network.scores(self.features.read_of(history)) if self.network else None
        sources = [(features.first_stage, CANDIDATES), *([(network, NETWORK_CANDIDATES)] if network else [])]
        return RankedScores(self.ranker, features, network, sources, len(self.catalogue))


@dataclass(frozen=True)
class RankedScores:
    """Any pair has a score, whatever else is a candidate. Each of the `sources` proposes so many."""

    ranker: Callable[..., Tensor]
    features: UserFeatures
    network: Scores | None
    sources: Sequence[tuple[Scores, int]]
    size: int

    def from_sources(self, changed: Callable[[Scores], Scores]) -> "RankedScores":
        return replace(self, sources=[(changed(scores), count) for scores, count in self.sources])

    def candidates(self, k: int, retrieve: Retrieve) -> Items:
        """[users, n]: at least `k` distinct items for each user who has so many, and -1 in other places."""
        found = [retrieve(scores, max(count, k)) for scores, count in self.sources]
        if len(found) == 1:
            return found[0]
        items = np.sort(np.concatenate(found, axis=1), axis=1)
        return np.where(np.diff(items, axis=1, prepend=-1) > 0, items, -1)

    def ranked(self, k: int, retrieve: Retrieve) -> tuple[Items, NDArray[np.float32]]:
        """All candidates and their scores, the best first."""
        items = self.candidates(k, retrieve)
        values, order = self.of_items(items).sort(dim=1, descending=True, stable=True)
        return np.take_along_axis(items, order.numpy(), axis=1), values.numpy()

    def inputs(self, items: Items, users: Items | None = None) -> list[Tensor]:
        """What the ranker reads for the `items` [rows, n] of the `users` [rows], or of each user."""
        known, users = items.clip(0), np.arange(len(items)) if users is None else users
        features = (self.features.users[users], self.features.with_items(known, users))
        inputs = [torch.from_numpy(each) for each in features]
        if self.network is not None:
            inputs.append(scores_at(self.network, known, users))
        return inputs

    def of_items(self, items: Items) -> Tensor:
        return self._outputs(items).masked_fill(torch.from_numpy(items < 0), -math.inf)

    @torch.no_grad()
    def _outputs(self, items: Items, users: Items | None = None) -> Tensor:
        # A few users at a time, so that the layers stay in the cache.
        parts = (each.split(max(1, _PAIRS_AT_ONCE // items.shape[1])) for each in self.inputs(items, users))
        return torch.cat([self.ranker(*part) for part in zip(*parts, strict=True)])

    @property
    def block_items(self) -> int:
        return block_items(len(self.features.users), _FLOATS_PER_PAIR)

    def against(self, items: slice | Tensor) -> Tensor:
        numbers = np.arange(self.size)[items if isinstance(items, slice) else items.numpy()]
        return self.of_items(np.tile(numbers, (len(self.features.users), 1)))

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return self.of_pairs(Pairs(rows.numpy(), items.numpy()))

    def of_pairs(self, pairs: Pairs) -> Tensor:
        return self._outputs(pairs.items[:, None], pairs.rows)[:, 0]


def gives_chances(scorer: Scorer) -> bool:
    return isinstance(scorer, TwoStages) and scorer.features.of_likes and not isinstance(scorer.ranker, Trees)


def scores_at(scores: Scores, items: Items, users: Items | None = None) -> Tensor:
    """The scores for the `items` [rows, n] of the `users` [rows], or of each user, on the CPU."""
    rows = (torch.arange(len(items)) if users is None else torch.from_numpy(users)).repeat_interleave(
        items.shape[1]
    )
    parts = zip(
        rows.split(_PAIRS_AT_ONCE), torch.from_numpy(items).flatten().split(_PAIRS_AT_ONCE), strict=True
    )
    return torch.cat([scores.paired(*part) for part in parts]).float().cpu().view(items.shape)
