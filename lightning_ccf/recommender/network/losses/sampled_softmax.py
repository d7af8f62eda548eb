"""The softmax loss against a sample of the catalogue, with the log Q correction."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.softmax import SharedNegatives, Softmax
from lightning_ccf.recommender.network.model import look_up

_POPULARITY_POWER = 0.75
_WEIGHTLESS = 1e4


class SampledSoftmax(Softmax):
    """Each sampled item's score is lowered by log Q, which makes their sum estimate the full one."""

    reads_every_item = False

    def draw(self, batch: SequenceBatch, draws: Draws) -> SharedNegatives:
        count = self._draws
        # The same on every rank. One draw from each equal slice of probability lowers the variance.
        quantiles = (np.arange(count) + uniform(draws.step_seed, np.arange(count))) / count
        negatives, repeats = np.unique(self._items_at(quantiles), return_counts=True)
        log_q = np.log(self._expected_draws(negatives, batch) / repeats).astype(np.float32)
        own, seen = (_columns(part.items, negatives, count) for part in (batch.targets, batch.events))
        # Repeats are merged; padding that weighs nothing keeps the shape the same at every step.
        padding = (0, count - len(negatives))
        log_q = np.pad(log_q, padding, constant_values=_WEIGHTLESS)
        return SharedNegatives(own, self._left_out(seen, count), np.pad(negatives, padding), log_q)

    def _negative_rows(self, rows: Tensor, drawn: SharedNegatives) -> Tensor:
        sampled = look_up(rows, drawn.items)
        return torch.cat([sampled[:, :-1], sampled[:, -1:] - drawn.log_q.unsqueeze(1)], 1)

    @property
    def _draws(self) -> int:
        return self.config.negatives

    @cached_property
    def _proposal(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Half by popularity and half uniform: each item's chance, and the running total."""
        popular = self.catalogue.events[: self.catalogue.trained] ** _POPULARITY_POWER
        chances = (popular / popular.sum() + 1 / len(popular)) / 2
        return chances, np.cumsum(chances)

    def _items_at(self, quantiles: NDArray[np.float64]) -> NDArray[np.int64]:
        _, cumulative = self._proposal
        return np.searchsorted(cumulative, quantiles * cumulative[-1])

    def _expected_draws(self, items: NDArray[np.int64], batch: SequenceBatch) -> NDArray[np.float64]:
        chances, _ = self._proposal
        return self._draws * chances[items]


def _columns(items: NDArray[np.int64], sorted_negatives: NDArray[np.int64], absent: int) -> NDArray[np.int64]:
    place = np.minimum(np.searchsorted(sorted_negatives, items), len(sorted_negatives) - 1)
    return np.where(sorted_negatives[place] == items, place, absent)
