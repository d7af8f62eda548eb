"""Simpson's paradox: item pairs that every user group orders one way and the pooled log the other."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.network.batching.ragged import owners

# Pairs are looked for among the most popular items, which are the ones with feedback in every group.
MOST_ITEMS = 2_000
MOST_GROUPS = 50
# An item needs this many events in every group.
_LEAST_EVENTS = 10


def feedback_sums(users: Sequences, items: int) -> dict[tuple[str, str], NDArray[np.float64]]:
    """For each (column, label): [2, items], the events and their total rating (or likes, without ratings)."""
    if users.groups is None:
        return {}
    feedback = users.liked.astype(np.float64) if users.ratings is None else users.ratings.astype(np.float64)
    usable, owner = (users.items < items) & np.isfinite(feedback), owners(users)
    sums = {}
    for column in users.groups.column_names:
        encoded = pc.dictionary_encode(users.groups[column].combine_chunks())
        labels, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices.fill_null(-1))[owner]
        for code, label in enumerate(labels if len(labels) <= MOST_GROUPS else []):
            chosen = usable & (codes == code)
            counted = (
                np.bincount(users.items[chosen], weights, items) for weights in (None, feedback[chosen])
            )
            sums[column, label] = np.stack(list(counted)).astype(np.float64)
    return sums


def reversals(sums: NDArray[np.float64], least_events: int) -> NDArray[np.int64]:
    """From sums [groups, 2, items], the pairs (a, b) with a above b in every group and below it pooled."""
    enough = np.flatnonzero((sums[:, 0] >= least_events).all(axis=0))
    sums = sums[:, :, enough]
    events, totals = sums.sum(axis=0)
    # Cross-multiplied, so that equal means are equal exactly.
    paradox = np.outer(totals, events) < np.outer(events, totals)
    for events, totals in sums:
        paradox &= np.outer(totals, events) > np.outer(events, totals)
    return enough[np.argwhere(paradox)]


def paradoxes(
    sums: Mapping[tuple[str, str], NDArray[np.float64]], item_scores: NDArray[np.float64]
) -> dict[str, dict[str, Any]]:
    """By column: the reversed pairs, and the share that the model's mean scores order as the groups do."""
    found = {}
    for column in dict.fromkeys(column for column, _ in sums):
        groups = np.stack([values for (name, _), values in sums.items() if name == column])
        if 1 < len(groups) <= MOST_GROUPS:
            better, worse = reversals(groups, _LEAST_EVENTS).T
            agreement = float(np.mean(item_scores[better] > item_scores[worse])) if len(better) else None
            found[column] = {"pairs": len(better), "ordered_as_groups": agreement}
    return found
