"""The four ways to make a counterfactual history, for all targets of a chunk at once.

Position t of a chunk stands for the history of events 0 to t. Arrays are [chunks, positions].
"""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import uniform

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Edit:
    """`items` is the edited sequence, and `sources` the original position of each of its events, which
    keeps its sign and dropout mask. The edit of history t ends at `ends[t]`, and exists where `reached`.
    """

    items: Indices
    sources: Indices
    ends: Indices
    reached: Mask

    def arrays(self) -> list[NDArray]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True)
class Rule:
    """`nearest` gives each item's nearest other item, and is called only by `replace_nearest`."""

    name: str
    edit_rate: float
    catalogue_size: int
    nearest: Callable[[], Indices] | None = None

    @property
    def single_events(self) -> bool:
        """Whether each event of an edit is a history by itself, and not part of a sequence."""
        return self.name == "keep_one"

    def __call__(self, items: Indices, lengths: Indices, keys: NDArray[np.uint64]) -> Edit:
        """The edit is a function of each chunk's key alone."""
        positions = np.arange(items.shape[1])
        real = positions < lengths[:, None]
        draws = uniform(keys[:, None], positions)
        if self.name == "keep_one":
            return keep_one(items, real, draws)
        marks = mark(real, draws, self.edit_rate)
        if self.name == "delete_one":
            return delete(items, real, marks)
        if self.name == "replace_nearest":
            assert self.nearest is not None
            return replace(items, real, marks, self.nearest()[items[marks]])
        rows, columns = np.nonzero(marks)
        others = other_items(items[marks], self.catalogue_size, uniform(keys[rows], columns, 1))
        return replace(items, real, marks, others)


def mark(real: Mask, draws: NDArray[np.float64], rate: float) -> Mask:
    """Each event with chance `rate`, and in any case the one with the lowest draw."""
    draws = np.where(real, draws, np.inf)
    return real & ((draws < rate) | (draws == draws.min(axis=1, keepdims=True)))


def other_items(items: Indices, catalogue_size: int, draws: NDArray[np.float64]) -> Indices:
    """For each item, another one of the first `catalogue_size`, all equally likely."""
    choices = np.where(items < catalogue_size, catalogue_size - 1, catalogue_size)
    drawn = (draws * choices).astype(np.int64)
    return drawn + (drawn >= items)


def replace(items: Indices, real: Mask, marks: Mask, replacements: Indices) -> Edit:
    edited = items.copy()
    edited[marks] = replacements
    return Edit(edited, _in_place(items), _in_place(items), real & np.logical_or.accumulate(marks, axis=1))


def delete(items: Indices, real: Mask, marks: Mask) -> Edit:
    kept = real & ~marks
    sources = np.argsort(~kept, axis=1, kind="stable")
    ends = np.cumsum(kept, axis=1) - 1
    reached = real & np.logical_or.accumulate(marks, axis=1) & (ends >= 0)
    return Edit(np.take_along_axis(items, sources, axis=1), sources, np.maximum(ends, 0), reached)


def keep_one(items: Indices, real: Mask, draws: NDArray[np.float64]) -> Edit:
    """Each history keeps one of its own events, so every target with two or more is reached."""
    positions = _in_place(items)
    return Edit(items.copy(), positions, (draws * (positions + 1)).astype(np.int64), real & (positions > 0))


def _in_place(items: Indices) -> Indices:
    return np.tile(np.arange(items.shape[1]), (len(items), 1))
