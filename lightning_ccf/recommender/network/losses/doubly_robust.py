"""Doubly robust learning: a loss on imputed feedback for all items, corrected on the observed ones."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.recommender.network.batching.batch import ITEMS, SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.losses.pointwise import GRADE_PER_SCORE, errors
from lightning_ccf.recommender.network.model import RecommenderModel, look_up

_RANDOM_ITEMS = 4
_FIRST_STREAM = 10
# How many events' worth of belief that an item, or a user, is average.
_PRIOR_EVENTS = 10
_PRIOR_INFORMATION = _PRIOR_EVENTS / 8


@dataclass
class Imputations(Arrays):
    """Imputed feedback. Row 0 of `items` and `logits` [1 + 4, T] is the target; the others are drawn."""

    items: Array = field(metadata=ITEMS)
    logits: Array
    grades: Array


class DoublyRobust(Loss):
    """The mean, weighted by inverse propensity, of e(target) - e'(target) + mean of e'(random items).

    `e` is the pointwise loss, graded if the model has the `grade` field, and `e'` is that loss against
    imputed feedback: the item's shrunken rate of likes, moved by how generous the history has been. The sum
    estimates the loss on randomly shown items if the propensities or the imputations are right.
    """

    learns_from_dislikes = True
    always_weighted = True

    def draw(self, batch: SequenceBatch, draws: Draws) -> Imputations:
        chunks, streams = draws.chunks, range(_FIRST_STREAM, _FIRST_STREAM + _RANDOM_ITEMS)
        items = np.stack(
            [batch.targets.items, *(draws.negatives(self.catalogue.trained, s) for s in streams)]
        )
        expected = expit(self._item_logits[chunks.histories])
        # One Newton step for the user's bias, from the events up to each position.
        surprise = np.cumsum(chunks.liked[:, :-1] - expected, axis=1)
        generosity = surprise / (np.cumsum(expected * (1 - expected), axis=1) + _PRIOR_INFORMATION)
        logits = (self._item_logits[items] + generosity[draws.is_target]).astype(np.float32)
        grades = draws.of_targets(chunks.fields["grade"]) if "grade" in chunks.fields else None
        return Imputations(items, logits, grades)

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        drawn = batch.negatives
        scores = model.score_pairs(states, look_up(rows, drawn.items))
        imputed_grades = None if drawn.grades is None else GRADE_PER_SCORE * drawn.logits
        imputed = errors(scores, drawn.logits.sigmoid(), imputed_grades)
        observed = errors(scores[0], batch.targets.liked, drawn.grades)
        return (observed - imputed[0] + imputed[1:].mean(0)) @ batch.targets.weights

    @cached_property
    def _item_logits(self) -> NDArray[np.float64]:
        likes, events = np.asarray(self.catalogue.table["likes"]), self.catalogue.events
        return logit((likes + _PRIOR_EVENTS * self.catalogue.like_rate) / (events + _PRIOR_EVENTS))
