"""Two ordinary regularisers that cost what CCF costs. A gain that they match is not CCF's own."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.term import Term
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import Constraint, Counterfactuals
from lightning_ccf.recommender.ccf.discrete import Discrete
from lightning_ccf.recommender.network.batching.batch import POOL_ROWS, SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.model import look_up
from lightning_ccf.recommender.network.step import Step


class Augmentation(Discrete):
    """The discrete constraint's edits as more training data: the penalty is the ranking loss on them."""

    def terms(self, step: Step, factual: Tensor, states: Tensor, weight: Tensor | None) -> dict[str, Term]:
        batch = step.batch
        edited, counted = self.target_states(states, batch)
        weights = counted * batch.targets.weights
        totals = [
            self.loss.total(
                step.model,
                own_states * step.state_masks,
                step.rows,
                replace(batch, targets=replace(batch.targets, weights=own_weights)),
            )
            for own_states, own_weights in zip(edited, weights, strict=True)
        ]
        penalty = Term(torch.stack(totals).sum(), weights.sum(), weight)
        return super().terms(step, factual, states, None) | {"penalty": penalty}

    def penalty_rows(self, batch: SequenceBatch) -> float:
        return float((np.asarray(batch.counterfactuals.counted) @ np.asarray(batch.targets.weights)).sum())


class DropoutConsistency(Constraint):
    """The same gap, between two passes over the unedited history under different dropout masks."""

    @classmethod
    def starts_from_base(cls, config: ConstraintConfig) -> bool:
        return config.start != "scratch"

    def draw(self, batch: SequenceBatch, draws: Draws, edits: list[Any]) -> Counterfactuals:
        return Counterfactuals(negatives=self.margin_negatives(draws))

    def events(self, step: Step, factual: Tensor) -> Tensor:
        events = step.batch.events
        others = (self._other_masks(events.masks, slot) for slot in range(self.config.n))
        return torch.cat([step.embed(replace(events, masks=masks)) for masks in others])

    def target_states(self, states: Tensor, batch: SequenceBatch) -> tuple[Tensor, Tensor]:
        passes = states.reshape(self.config.n, -1, states.shape[-1]).index_select(1, batch.targets.positions)
        return passes, torch.ones_like(passes[..., 0])

    def penalty_rows(self, batch: SequenceBatch) -> float:
        return len(batch.targets.items)

    def state_masks(self, step: Step) -> Tensor:
        masks = step.batch.targets.masks
        return look_up(step.masks, torch.stack([self._other_masks(masks, s) for s in range(self.config.n)]))

    def _other_masks(self, masks: Tensor, slot: int) -> Tensor:
        # The table's rows are independent, so the next one is a fresh draw.
        return (masks + slot + 1) % POOL_ROWS
