"""Random draws for one batch. They depend on its chunks' keys, and not on the rank or the batch's size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.network.batching.chunks import Chunks


@dataclass(frozen=True)
class Draws:
    """The source of a batch's random draws. All ranks share its `step_seed`.

    `is_target` and `bits`, a random word for each event, are [B, L].
    """

    chunks: Chunks
    is_target: NDArray[np.bool_]
    bits: NDArray[np.uint64]
    step_seed: int

    def of_targets(self, events: NDArray[Any]) -> NDArray[Any]:
        """Pick the targets' entries [T] from an array [B, L + 1] of the chunks' events."""
        return events[:, 1:][self.is_target]

    def negatives(self, catalogue_size: int, stream: int) -> NDArray[np.int64]:
        """Draw an item [T] other than each target. Each `stream` number gives independent draws."""
        targets = self.of_targets(self.chunks.items)
        return other_items(targets, catalogue_size, uniform(self.bits[self.is_target], stream))


def other_items(
    items: NDArray[np.int64], catalogue_size: int, draws: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Draw for each item a different one, uniformly among the first `catalogue_size`."""
    choices = np.where(items < catalogue_size, catalogue_size - 1, catalogue_size)
    drawn = (draws * choices).astype(np.int64)
    return drawn + (drawn >= items)
