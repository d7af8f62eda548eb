"""Whatever gives users' scores for items: the model, its do-expectation, or popularity."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.model import RecommenderModel, look_up
from lightning_ccf.recommender.nearest import nearest_others
from lightning_ccf.recommender.ragged import windows
from lightning_ccf.recommender.rules import Rule

_BLOCK_FLOATS = {"cpu": 2**21, "cuda": 2**27}


class Scores(Protocol):
    """The scores of a block of users, computed as they are asked for."""

    @property
    def block_items(self) -> int:
        """How many items `against` may be given at once."""

    def against(self, items: slice | Tensor) -> Tensor:
        """[users, items], which the caller may change."""

    def paired(self, rows: Tensor, items: Tensor) -> Tensor: ...


class Scorer(Protocol):
    @property
    def catalogue(self) -> Catalogue: ...

    def scores(self, history: Sequences) -> Scores: ...


def item_blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def block_items(users: int, floats_per_score: int = 1, device: str = "cpu") -> int:
    return max(1, _BLOCK_FLOATS[device] // (max(users, 1) * floats_per_score))


@dataclass(frozen=True)
class PopularityScorer:
    catalogue: Catalogue

    def scores(self, history: Sequences) -> "SameForAll":
        return SameForAll(torch.from_numpy(self.catalogue.log_popularity), len(history))


@dataclass(frozen=True)
class SameForAll:
    by_item: Tensor
    users: int

    @property
    def block_items(self) -> int:
        return block_items(self.users)

    def best(self, count: int) -> NDArray[np.int64]:
        return self.by_item.topk(min(count, len(self.by_item))).indices.numpy()

    def against(self, items: slice | Tensor) -> Tensor:
        return self.by_item[items].repeat(self.users, 1)

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return self.by_item[items]


@dataclass(frozen=True)
class Mixture:
    """The do-expectation: `alpha` of the observed history's probability, and equal shares of `n` edits'."""

    alpha: float
    n: int
    rule: str
    softmax: bool

    @classmethod
    def of(cls, config: RecommenderConfig, loss: str) -> "Mixture | None":
        alpha, n = config.evaluation.do_alpha, config.evaluation.do_n
        return None if alpha == 1 else cls(alpha, n, config.constraint.rule, "softmax" in loss)


class ModelScorer:
    """Reads each user's latest events on items that it knows. With none, popularity stands in."""

    def __init__(self, model: RecommenderModel, catalogue: Catalogue) -> None:
        self.model = model
        self.catalogue = catalogue
        with torch.no_grad():
            self.rows = model.item_rows().detach()
        self.popularity = torch.from_numpy(catalogue.log_popularity).to(self.rows.device)
        self._nearest = cache(lambda: nearest_others(self.rows[:, :-1]))

    def falls_back(self, history: Sequences) -> NDArray[np.bool_]:
        return np.diff(self._known(history).offsets) == 0

    def scores(self, history: Sequences, mixture: Mixture | None = None) -> "_ModelScores":
        states = [self._states(history)]
        if mixture is not None:
            states += (self._states(history, mixture.rule, slot) for slot in range(mixture.n))
        return _ModelScores(self, torch.stack(states), self.falls_back(history), mixture)

    def scores_after_an_edit(self, history: Sequences) -> "_ModelScores":
        """With one event's item replaced at random, the same for every model with this catalogue."""
        states = self._states(history, "replace_random", slot=-1)
        return _ModelScores(self, states.unsqueeze(0), self.falls_back(history), None)

    def _known(self, history: Sequences) -> Sequences:
        return history.only(history.items < len(self.catalogue))

    @torch.no_grad()
    def _states(self, history: Sequences, rule: str | None = None, slot: int = 0) -> Tensor:
        known = self._known(history)
        lengths = np.minimum(np.diff(known.offsets), self.model.backbone.config.max_history)
        index, real = windows(known.offsets[1:] - lengths, lengths, max(1, int(lengths.max(initial=0))))
        items = np.append(known.items, 0)[index].astype(np.int64)
        signs = np.where(np.append(known.liked, True)[index], np.float32(1), np.float32(-1))
        users, last = np.arange(len(known)), np.maximum(lengths - 1, 0)
        if rule is not None:
            # Keyed by the history and not by the user, so that equal histories get equal scores.
            keys = mix(
                np.where(real, mix(items, np.arange(items.shape[1])), 0).sum(axis=1, dtype=np.uint64), slot
            )
            edit = Rule(rule, 0.0, self.catalogue.trained, self._nearest)(items, lengths, keys)
            # Where the only event cannot be edited, it stays at position 0 and the observed history counts.
            items, signs, last = (
                edit.items,
                np.take_along_axis(signs, edit.sources, axis=1),
                edit.ends[users, last],
            )
            if rule == "keep_one":
                items, signs, last = items[users, last, None], signs[users, last, None], np.zeros_like(last)
        on_device = [torch.from_numpy(array).to(self.rows.device) for array in (items, signs, users, last)]
        events = self.model.embed(self.rows, on_device[0], on_device[1].to(self.rows.dtype))
        return self.model.backbone.encode(events)[on_device[2], on_device[3]]


@dataclass(frozen=True)
class MixtureScorer:
    plain: ModelScorer
    mixture: Mixture | None

    @property
    def catalogue(self) -> Catalogue:
        return self.plain.catalogue

    def scores(self, history: Sequences) -> Scores:
        return self.plain.scores(history, self.mixture)


class _ModelScores:
    """`states` is [histories, users, D]. A mixture's score is the log of the mixed probability."""

    def __init__(
        self, scorer: ModelScorer, states: Tensor, cold: NDArray[np.bool_], mixture: Mixture | None
    ) -> None:
        self._scorer, self._states, self._mixture = scorer, states, mixture
        self._cold = torch.from_numpy(cold).to(states.device) if cold.any() else None
        self.block_items = block_items(
            states[..., 0].numel(), scorer.model.floats_per_score, states.device.type
        )
        if mixture is not None:
            shares = states.new_tensor([mixture.alpha] + [(1 - mixture.alpha) / mixture.n] * mixture.n)
            self._offsets = shares.log().unsqueeze(1) - self._log_normalisers(mixture)

    @torch.no_grad()
    def against(self, items: slice | Tensor) -> Tensor:
        scores = self._mixed(
            self._scorer.model.score_all(self._states, self._scorer.rows[items]), slice(None)
        )
        if self._cold is not None:
            scores[self._cold] = self._scorer.popularity[items].to(scores.dtype)
        return scores

    @torch.no_grad()
    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        rows, items = rows.to(self._states.device), items.to(self._states.device)
        each = self._scorer.model.score_pairs(self._states[:, rows], look_up(self._scorer.rows, items))
        scores = self._mixed(each.unsqueeze(-1), rows).squeeze(-1)
        return (
            scores if self._cold is None else scores.where(~self._cold[rows], self._scorer.popularity[items])
        )

    def _mixed(self, scores: Tensor, rows: slice | Tensor) -> Tensor:
        if self._mixture is None:
            return scores[0]
        chances = scores if self._mixture.softmax else torch.nn.functional.logsigmoid(scores)
        return (chances + self._offsets[:, rows, None]).logsumexp(0)

    @torch.no_grad()
    def _log_normalisers(self, mixture: Mixture) -> Tensor:
        total = self._states.new_full(self._states.shape[:2], -math.inf if mixture.softmax else 0.0)
        for block in item_blocks(len(self._scorer.rows), self.block_items) if mixture.softmax else ():
            total = total.logaddexp(
                self._scorer.model.score_all(self._states, self._scorer.rows[block]).logsumexp(-1)
            )
        return total
