"""Measures, while the network trains, what it and each of its variants would do to the served lists."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray

from lightning_ccf.core.ranks import world_size
from lightning_ccf.core.task import SERVED
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.ranking.lists import RankingResult
from lightning_ccf.recommender.ranking.scorers import Scores

# Further validation scores: the network's part of the served lists' score, and that part's error.
ADDED, ADDED_ERROR = "added", "added_error"
# What it adds beyond the margin that it has to clear.
SURPLUS = "added_surplus"
# The variants: the network as it is, under the do-expectation, and the model that its stage went on from.
PLAIN, DO, BASE = "plain", "do", "base"


def adds(scores: Mapping[str, float]) -> bool:
    """Whether the network is worth serving, by a row of its curves. Unless that was measured, it is."""
    return scores.get(f"validation/{SURPLUS}", 1) > 0


@dataclass(frozen=True)
class Judged:
    """A score that is the sum of `values` over a `count`. `keys` stand for the values' users."""

    keys: NDArray[Any]
    values: NDArray[np.floating]
    count: int

    @classmethod
    def by_auc(cls, keys: NDArray[Any], scores: NDArray[np.floating], liked: NDArray[np.bool_]) -> "Judged":
        """Each row's value is the AUC plus its influence on that (DeLong et al. 1988)."""
        if liked.all() or not liked.any():
            return cls(keys, np.full(len(keys), 0.5), len(keys))
        placed = np.zeros(len(keys))
        for own in (liked, ~liked):
            rivals = np.sort(scores[~own])
            beaten = sum(np.searchsorted(rivals, scores[own], side) for side in ("left", "right"))
            placed[own] = beaten / (2 * len(rivals))
        placed[~liked] = 1 - placed[~liked]
        auc = placed[liked].mean()
        return cls(keys, auc + (placed - auc) / np.where(liked, liked.mean(), 1 - liked.mean()), len(keys))

    @property
    def score(self) -> float:
        return float(self.values.sum()) / self.count

    def lead_over(self, other: "Judged") -> tuple[float, float]:
        """Also its standard error, which is taken over users, since a user's rows are not independent."""
        users = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)[1]
        gains = np.bincount(users, np.concatenate([self.values, -other.values]))
        squares = max(gains @ gains - gains.sum() ** 2 / self.count, 0)
        return float(gains.sum()) / self.count, math.sqrt(squares) / self.count


class NetworkGain(ABC):
    """A subclass says what is served: it keeps a part for each block and variant, and judges those."""

    # Whether a network that adds nothing yet may go on while its own score rises.
    is_patient = True

    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = defaultdict(list)

    def add(
        self, batch: EvalBatch, variant: str, scores: Scores, ranked: Callable[[], RankingResult]
    ) -> None:
        """Blocks come in the same order in every epoch. `ranked` gives the variant's own lists."""
        parts = self._parts[variant]
        parts.append(self._part(len(parts), batch, scores, ranked))

    def finish(self, together: bool) -> dict[str, float]:
        """The scores over all ranks. With `together`, every rank has seen every block."""
        of_ranks: list = [self._parts]
        self._parts = defaultdict(list)
        if world_size() > 1 and not together:
            own, of_ranks = of_ranks[0], [None] * world_size()
            dist.all_gather_object(of_ranks, own)
        parts = {name: [part for rank in of_ranks for part in rank.get(name, ())] for name in of_ranks[0]}
        judged = {name: self._judged(each) for name, each in parts.items()}
        if not judged or not judged[PLAIN].count:
            return {}
        served, scores = judged[PLAIN], dict[str, float]()
        if DO in judged:
            scores |= zip(auto.DO_GAIN, lead := judged[DO].lead_over(served), strict=True)
            served = judged[DO] if auto.is_beyond_chance(*lead) else served
        if BASE in judged:
            scores |= zip(auto.CONSTRAINT_GAIN, served.lead_over(judged[BASE]), strict=True)
        if (control := self._without_network(parts[PLAIN])) is None:
            return scores
        added, error = served.lead_over(control)
        surplus = added - self._margin(error, served.score)
        # The best epoch is the plain network's, so that a lucky trial of a variant cannot move it.
        return scores | {SERVED: judged[PLAIN].score, ADDED: added, ADDED_ERROR: error, SURPLUS: surplus}

    @abstractmethod
    def _part(
        self, block: int, batch: EvalBatch, scores: Scores, ranked: Callable[[], RankingResult]
    ) -> Any: ...

    @abstractmethod
    def _judged(self, parts: Sequence[Any]) -> Judged: ...

    def _without_network(self, parts: Sequence[Any]) -> Judged | None:
        """None where the network is all that is served."""
        return None

    def _margin(self, error: float, served: float) -> float:
        return 0.0
