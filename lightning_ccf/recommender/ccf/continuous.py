"""The continuous constraint: scores must hold when the embedded history moves within a ball."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.batches import Array
from lightning_ccf.core.seeds import mix, uniform
from lightning_ccf.recommender.ccf.constraint import Constraint, Counterfactuals
from lightning_ccf.recommender.network.batching.batch import POOL_ROWS, SequenceBatch, pool_rows
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.model import look_up
from lightning_ccf.recommender.network.step import Step


@dataclass
class Perturbations(Counterfactuals):
    noise: Array  # [n, B, L]: rows of the noise table
    radii: Array  # [n, B]: uniform in the ball


class Continuous(Constraint):
    def draw(self, batch: SequenceBatch, draws: Draws, edits: list[Any]) -> Perturbations:
        chunks, slots = draws.chunks, np.arange(self.config.n)[:, None]
        real = np.arange(draws.bits.shape[1]) < chunks.lengths[:, None]
        noise = np.where(real, pool_rows(mix(draws.bits, 3, slots[..., None])), POOL_ROWS)
        volume = uniform(chunks.keys, 4, slots) ** (1 / (chunks.lengths * self.dim))
        radii = (self.config.radius * volume).astype(np.float32)
        return Perturbations(noise, radii, negatives=self.margin_negatives(draws))

    def events(self, step: Step, factual: Tensor) -> Tensor:
        drawn = step.batch.counterfactuals
        return (factual + in_ball(look_up(step.noise, drawn.noise), drawn.radii)).flatten(0, 1)

    def target_states(self, states: Tensor, batch: SequenceBatch) -> tuple[Tensor, Tensor]:
        by_draw = states.reshape(self.config.n, -1, states.shape[-1])
        edited = by_draw.index_select(1, batch.targets.positions)
        return edited, torch.ones_like(edited[..., 0])

    def penalty_rows(self, batch: SequenceBatch) -> float:
        return len(batch.targets.items)


def in_ball(directions: Tensor, radii: Tensor) -> Tensor:
    """Noise [n, B, L, D] scaled, each whole chunk's to the length `radii` [n, B]; a prefix's is shorter."""
    lengths = torch.linalg.vector_norm(directions, dim=(-2, -1))
    return directions * (radii / lengths.clamp(min=1e-12))[..., None, None]
