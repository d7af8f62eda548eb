"""The batch that one training step reads.

Shapes: B chunks of L positions, with T targets among them; n counterfactuals; M negatives that all
targets share; vectors of size D. Position t of a chunk stands for the history of its events 0 to t.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.batches import Array, Arrays, Tree
from lightning_ccf.recommender.network.batching.ragged import distinct

# Dropout masks and noise are rows of fixed random tables, so that an event keeps its own under any edit.
POOL_ROWS = 2**12
# The metadata of a field that holds items, which a step reads as rows of the item table.
ITEMS = {"items": True}


def pool_rows(bits: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (bits & np.uint64(POOL_ROWS - 1)).view(np.int64)


@dataclass
class Events(Arrays):
    """The events of histories, as [B, L], or [n * B, L] for counterfactual ones.

    `masks` are rows of the pool of dropout masks.
    """

    items: Array = field(metadata=ITEMS)
    fields: Mapping[str, Array]
    masks: Array


@dataclass
class Targets(Arrays):
    """The events that a step predicts. Each array is [T].

    `positions` point into the B * L states, and `masks` pick the dropout masks of those.
    """

    items: Array = field(metadata=ITEMS)
    liked: Array
    weights: Array
    positions: Array
    masks: Array


@dataclass
class TouchedRows:
    """The table rows that a sparse batch's item indices refer to. They stay on the host."""

    items: NDArray[np.int64]


@dataclass
class SequenceBatch(Arrays):
    """The input of one step. The loss drew its `negatives`, and the constraint its `counterfactuals`."""

    events: Events
    targets: Targets
    negatives: Any = None
    counterfactuals: Any = None
    touched: TouchedRows | None = None
    seed: int = 0


def map_items(part: Tree, function: Callable[[Array], Array]) -> Tree:
    """The same batch, with `function` applied to each array that was declared to hold `ITEMS`."""
    if not isinstance(part, Arrays):
        return part
    changed = {}
    for each in fields(part):
        value = getattr(part, each.name)
        holds_items = each.metadata.get("items") and value is not None
        changed[each.name] = function(value) if holds_items else map_items(value, function)
    return replace(part, **changed)


def with_touched_rows(batch: SequenceBatch) -> SequenceBatch:
    """The batch with its items numbered by their place among the distinct ones that it touches."""
    arrays: list[NDArray[np.int64]] = []
    map_items(batch, lambda items: arrays.append(items.ravel()))
    touched, numbers = distinct(np.concatenate(arrays))
    parts = iter(np.split(numbers, np.cumsum([len(array) for array in arrays])[:-1]))
    return replace(
        map_items(batch, lambda items: next(parts).reshape(items.shape)), touched=TouchedRows(touched)
    )
