"""Ranking for validation, which asks only where the held-out items stand if they are in the top `k`.

Where `k` of the commonest items beat all of a user's held-out ones, no other item can undo the miss. In a
large catalogue that settles most users, and only the rest are ranked against every item.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.lists import score_pairs, top_items
from lightning_ccf.recommender.ranking.network_scorer import NetworkScores

FIRST_ITEMS = 4096
# Far more than rounding can put between a pair's own product and that of its block.
_MARGIN = 1e-3


def top_items_or_misses(
    scores: NetworkScores,
    size: int,
    k: int,
    hidden: Pairs,
    allowed: NDArray[np.int64] | None = None,
    *,
    watched: Pairs,
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """As `top_items`, but a user whose `watched` items all miss may get any `k` items that beat them."""
    # Ranks read this together, whatever the size of their shares.
    if size < 4 * max(FIRST_ITEMS, k):
        return top_items(scores, size, k, hidden, allowed, watched)
    own = score_pairs(scores, size, watched)
    to_beat = np.full(len(scores.states), -math.inf)
    np.fmax.at(to_beat, watched.rows, own)
    first = np.arange(max(FIRST_ITEMS, k)) if allowed is None else allowed[: max(FIRST_ITEMS, k)]
    items, values, _ = top_items(scores, size, k, hidden, first, watched)
    to_beat += _MARGIN * (1 + np.abs(np.nan_to_num(to_beat)))
    undecided = (values > to_beat[:, None]).sum(1) < k
    own[:] = -math.inf
    if undecided.any():
        rest = scores.of_users(undecided), size, k, hidden.of_users(undecided), allowed
        items[undecided], values[undecided], own[undecided[watched.rows]] = top_items(
            *rest, watched.of_users(undecided)
        )
    return items, values, own
