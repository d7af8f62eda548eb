"""What a constraint is: it makes counterfactual histories, and charges for the gap that they open."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.core.term import Term
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.config import CONSTRAINTS, ConstraintConfig
from lightning_ccf.recommender.ccf.gaps import gaps, penalty
from lightning_ccf.recommender.ccf.selection import Selector
from lightning_ccf.recommender.network.batching.batch import ITEMS, SequenceBatch
from lightning_ccf.recommender.network.batching.chunks import Chunks
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.fields.field_set import FieldSet
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.model import look_up
from lightning_ccf.recommender.network.step import Step


@dataclass(kw_only=True)
class Counterfactuals(Arrays):
    """A batch's counterfactual part, which each constraint extends. A `margin` gap has `negatives` [T]."""

    negatives: Array = field(default=None, metadata=ITEMS)


@dataclass(frozen=True)
class Constraint(ABC):
    """`edit` and `draw` run in NumPy where batches are made; the other methods run in the step.

    penalty = mean over targets of max(0, mean over its counted counterfactuals of the gap - epsilon)
    """

    config: ConstraintConfig
    catalogue: Catalogue
    fields: FieldSet
    dim: int
    loss: Loss

    @classmethod
    def starts_from_base(cls, config: ConstraintConfig) -> bool:
        """Whether training goes on from an unconstrained base model."""
        return config.start == "base"

    @classmethod
    def reads_base(cls, config: ConstraintConfig) -> bool:
        """Whether `edit` needs the frozen base model."""
        return False

    def edit(
        self, chunks: Chunks, is_target: NDArray[np.bool_], base: Callable[[], Selector], seed: int
    ) -> list[Any]:
        """Work that is done for several batches' chunks at once. Each result has a `take(rows, width)`."""
        return []

    @abstractmethod
    def draw(self, batch: SequenceBatch, draws: Draws, edits: list[Any]) -> Counterfactuals:
        """What becomes `batch.counterfactuals`."""

    @abstractmethod
    def events(self, step: Step, factual: Tensor) -> Tensor:
        """The counterfactual events [n * B, L, D], given the `factual` ones [B, L, D] after dropout."""

    @abstractmethod
    def target_states(self, states: Tensor, batch: SequenceBatch) -> tuple[Tensor, Tensor]:
        """From the states of those events: each target's [n, T, D], and whether it counts [n, T]."""

    def state_masks(self, step: Step) -> Tensor:
        """The dropout [T, D] of the counterfactual states: that of the factual ones."""
        return step.state_masks

    def penalty_rows(self, batch: SequenceBatch) -> float | None:
        """The `rows` of the penalty's term, if the batch tells them before the step: ranks then wait less."""
        return None

    def margin_negatives(self, draws: Draws) -> Array:
        return draws.negatives(self.catalogue.trained, stream=2) if self.config.gap == "margin" else None

    def terms(self, step: Step, factual: Tensor, states: Tensor, weight: Tensor | None) -> dict[str, Term]:
        """The `penalty`, and what is logged beside it. `factual` [T, D] are the targets' own states."""
        batch = step.batch
        edited, counted = self.target_states(states, batch)
        negatives = batch.counterfactuals.negatives
        gap = gaps(
            step.model,
            self.config.gap,
            factual,
            edited * self.state_masks(step),
            look_up(step.rows, batch.targets.items),
            None if negatives is None else look_up(step.rows, negatives),
        )
        sums = penalty(gap, counted.to(gap.dtype), self.config.epsilon)
        return {
            "penalty": Term(sums.excess, sums.targets, weight),
            "gap": Term(sums.gap, sums.targets),
            "violation_rate": Term(sums.violations, sums.targets),
        }


def constraint_class(config: ConstraintConfig) -> type[Constraint] | None:
    return None if config.name == "none" else CONSTRAINTS.load(config.name)
