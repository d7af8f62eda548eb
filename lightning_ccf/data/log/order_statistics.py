"""The exact k-th smallest of values that lie in many buckets, in two passes and little memory.

The first pass takes a sketch of each bucket, which bounds the answer. The second counts the values below
those bounds and lists the few within them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 2048
_LIMITS = np.iinfo(np.int64)


@dataclass(frozen=True)
class Sketch:
    """Every `step`-th of `count` sorted values."""

    count: int
    step: int
    samples: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[np.int64]) -> "Sketch":
        step = max(1, math.ceil(len(values) / _SAMPLES))
        return cls(len(values), step, np.sort(values)[step - 1 :: step].copy())


@dataclass(frozen=True)
class Window:
    below: int
    values: NDArray[np.int64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[np.int64], bounds: tuple[int, int]) -> "Window":
        inside = values[(values >= bounds[0]) & (values <= bounds[1])]
        return cls(int((values < bounds[0]).sum()), *np.unique(inside, return_counts=True))


def bounds_of(rank: int, sketches: Sequence[Sketch]) -> tuple[int, int]:
    """An inclusive range that holds the value with this 0-based rank."""
    samples = np.concatenate([sketch.samples for sketch in sketches])
    weights = np.concatenate([np.full(len(sketch.samples), sketch.step) for sketch in sketches])
    order = np.argsort(samples)
    samples, surely_reached = samples[order], np.cumsum(weights[order])
    at_most_below = surely_reached - weights[order] + sum(sketch.step - 1 for sketch in sketches)
    return (
        int(samples[at_most_below <= rank].max(initial=_LIMITS.min)),
        int(samples[surely_reached > rank].min(initial=_LIMITS.max)),
    )


def value_at(rank: int, windows: Sequence[Window]) -> int:
    values = np.concatenate([window.values for window in windows])
    order = np.argsort(values)
    reached = np.cumsum(np.concatenate([window.counts for window in windows])[order])
    below = sum(window.below for window in windows)
    return int(values[order][np.searchsorted(reached, rank - below, "right")])
