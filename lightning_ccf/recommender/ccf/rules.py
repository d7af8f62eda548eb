"""The ways to make a counterfactual history, for all targets of a chunk at once.

Position t of a chunk stands for the history of events 0 to t. Arrays are [chunks, positions].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import uniform
from lightning_ccf.recommender.network.batching.draws import other_items
from lightning_ccf.recommender.network.fields.field_set import FieldSet, Values

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Edit:
    """`items` is the edited sequence, and `sources` the original position of each of its events, which
    keeps its fields and dropout mask. The edit of history t ends at `ends[t]`, and exists where `reached`.
    """

    items: Indices
    sources: Indices
    ends: Indices
    reached: Mask

    def arrays(self) -> list[NDArray]:
        return [getattr(self, field.name) for field in fields(self)]

    def field_values(self, fields: FieldSet, items: Indices, values: Values) -> Values:
        """The edited events' fields, from the original `items` and their `values`."""
        replaced = self.items != np.take_along_axis(items, self.sources, axis=1)
        return fields.after_edit(values, self.sources, replaced)


@dataclass(frozen=True)
class Rule(ABC):
    """A way to edit histories. Items are numbers below `catalogue_size`, and `options` are the config's.

    `nearest()` gives each item's nearest other item in the base model. To call it, set `reads_base`.
    """

    edit_rate: float
    catalogue_size: int
    nearest: Callable[[], Indices]
    options: Mapping[str, Any]

    reads_base: ClassVar[bool] = False
    # Whether each event of an edit is a history by itself, and not part of a sequence.
    single_events: ClassVar[bool] = False

    @abstractmethod
    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        """Edit the chunks `items` [B, L], in which `real` [B, L] tells events from padding.

        Whatever is random must be a function of each chunk's key [B], as `draws` and `marks` are. The
        functions `replace` and `delete` of this module build an `Edit` from the marked events.
        """

    def __call__(self, items: Indices, lengths: Indices, keys: NDArray[np.uint64]) -> Edit:
        return self.edit(items, np.arange(items.shape[1]) < lengths[:, None], keys)

    def draws(self, real: Mask, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """[B, L]: a uniform draw for each event."""
        return uniform(keys[:, None], np.arange(real.shape[1]))

    def marks(self, real: Mask, keys: NDArray[np.uint64]) -> Mask:
        """[B, L]: each event with chance `edit_rate`, and in any case the one with the lowest draw."""
        draws = np.where(real, self.draws(real, keys), np.inf)
        return real & ((draws < self.edit_rate) | (draws == draws.min(axis=1, keepdims=True)))


class KeepOne(Rule):
    """Each history keeps one of its own events, so every target with two or more is reached."""

    single_events = True

    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        positions = _in_place(items)
        kept = (self.draws(real, keys) * (positions + 1)).astype(np.int64)
        return Edit(items.copy(), positions, kept, real & (positions > 0))


class DeleteOne(Rule):
    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        return delete(items, real, self.marks(real, keys))


class ReplaceRandom(Rule):
    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        marks = self.marks(real, keys)
        rows, columns = np.nonzero(marks)
        others = other_items(items[marks], self.catalogue_size, uniform(keys[rows], columns, 1))
        return replace(items, real, marks, others)


class ReplaceNearest(Rule):
    reads_base = True

    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        marks = self.marks(real, keys)
        return replace(items, real, marks, self.nearest()[items[marks]])


class ReplaceEarlier(Rule):
    """An event becomes a copy of an earlier one: something that the old recommender did show this user."""

    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        positions = _in_place(items)
        marks = self.marks(real & (positions > 0), keys)
        earlier = (uniform(keys[:, None], positions, 1) * positions).astype(np.int64)
        sources = np.where(marks, earlier, positions)
        edited = np.take_along_axis(items, sources, axis=1)
        return Edit(edited, sources, positions, real & np.logical_or.accumulate(edited != items, axis=1))


class Shuffle(Rule):
    """The same events in a random order. It reaches only the whole history, so it serves and cannot train."""

    def edit(self, items: Indices, real: Mask, keys: NDArray[np.uint64]) -> Edit:
        sources, positions = np.argsort(self.draws(real, keys) + ~real, axis=1), _in_place(items)
        is_last = positions == real.sum(axis=1, keepdims=True) - 1
        return Edit(np.take_along_axis(items, sources, axis=1), sources, positions, is_last)


def replace(items: Indices, real: Mask, marks: Mask, replacements: Indices) -> Edit:
    """The marked events get the items `replacements`, given in the order of `items[marks]`."""
    edited = items.copy()
    edited[marks] = replacements
    return Edit(edited, _in_place(items), _in_place(items), real & np.logical_or.accumulate(marks, axis=1))


def delete(items: Indices, real: Mask, marks: Mask) -> Edit:
    """The marked events are taken out, and later ones move up."""
    kept = real & ~marks
    sources = np.argsort(~kept, axis=1, kind="stable")
    ends = np.cumsum(kept, axis=1) - 1
    reached = real & np.logical_or.accumulate(marks, axis=1) & (ends >= 0)
    return Edit(np.take_along_axis(items, sources, axis=1), sources, np.maximum(ends, 0), reached)


def _in_place(items: Indices) -> Indices:
    return np.tile(np.arange(items.shape[1]), (len(items), 1))
