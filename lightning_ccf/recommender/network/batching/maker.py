"""Makes a step's batch from chunks. Everything random in a step is drawn here, from the chunks' keys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, mix
from lightning_ccf.recommender.ccf.constraint import Constraint
from lightning_ccf.recommender.network.batching.batch import (
    Events,
    SequenceBatch,
    Targets,
    pool_rows,
    with_touched_rows,
)
from lightning_ccf.recommender.network.batching.chunks import Chunks
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.base import Loss


@dataclass(frozen=True)
class BatchMaker:
    loss: Loss
    constraint: Constraint | None
    sparse_items: bool
    seed: int

    def targets(self, chunks: Chunks) -> NDArray[np.bool_]:
        return chunks.targets(dislikes_too=self.loss.learns_from_dislikes)

    def make(self, chunks: Chunks, edits: list[Any], epoch: int, step: int) -> SequenceBatch:
        """Make the batch of one step. `edits` are what the constraint's `edit` made of these chunks."""
        is_target = self.targets(chunks)
        bits = mix(chunks.keys[:, None], np.arange(is_target.shape[1]))
        draws = Draws(chunks, is_target, bits, derive_seed(self.seed, "negatives", epoch, step))
        items = draws.of_targets(chunks.items)
        propensities = None if chunks.propensities is None else draws.of_targets(chunks.propensities)
        batch = SequenceBatch(
            Events(np.ascontiguousarray(chunks.histories), chunks.history_fields, pool_rows(bits)),
            Targets(
                items,
                draws.of_targets(chunks.liked).astype(np.float32),
                self.loss.weights(items, propensities),
                np.flatnonzero(is_target),
                pool_rows(bits[is_target] >> np.uint64(32)),
            ),
        )
        batch.negatives = self.loss.draw(batch, draws)
        if self.constraint is not None:
            batch.counterfactuals = self.constraint.draw(batch, draws, edits)
        return with_touched_rows(batch) if self.sparse_items else batch
