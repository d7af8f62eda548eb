"""Actual against expected: for each row, bounded quantities whose moments its forecast gives exactly.

A check is `[rows, 5]`: the least and the most that was observed, which differ only for a tie; the expected
value; and the second and fourth moments about it. A group's check is the sum of its rows'.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.forecaster.metrics.sharpness import NODES

_BORDERS = ndtr((NODES[1:, 0] + NODES[:-1, 0]) / 2)
_MASSES = torch.diff(_BORDERS, prepend=_BORDERS.new_zeros(1), append=_BORDERS.new_ones(1))
# Normal scores. A low cap sees a change in most amounts, and a high one a change in the largest.
_CAPS = (2.0, 2.75, 3.5)
AMOUNT_CHECKS = len(_CAPS) + 1
_ROUNDING = 1e-9


def count_check(surely: Tensor, maybe: Tensor, chance: Tensor) -> Tensor:
    """For an event with this `chance`, which `surely` happened in some rows and `maybe` in more."""
    variance = chance * (1 - chance)
    return torch.column_stack([surely, maybe, chance, variance, variance * (1 - 3 * variance)])


def amount_checks(pit: Tensor, quantiles: Tensor) -> list[Tensor]:
    """The size of the target, capped at quantiles of its own forecast, so that no tail can fool the test.

    `quantiles` is `[nodes, rows]`, at `NODES`. A target counts as the quantile nearest to its PIT, which
    makes the moments exact. The last check is the sum in the target's units. The others are in units of
    each row's cap, so that a few large rows do not drown the rest, and leave out the luck of which targets
    are 0, which hides a change in the size of the others.
    """
    node, checks = torch.bucketize(pit, _BORDERS)[None], []
    for place, cap in enumerate((*_CAPS, _CAPS[-1])):
        inside = quantiles[NODES[:, 0].abs() <= cap]
        sizes = quantiles.clamp(inside[0], inside[-1]).abs()
        if place < len(_CAPS):
            sizes = sizes / sizes.amax(0).clamp(min=1e-300)
            happens = (sizes > 0).double()
            chance = _MASSES @ happens
            sizes = sizes - (happens - chance) * (_MASSES @ sizes) / chance.clamp(min=1e-300)
        observed, expected = sizes.gather(0, node)[0], _MASSES @ sizes
        squares = (sizes - expected).square()
        checks.append(
            torch.column_stack([observed, observed, expected, _MASSES @ squares, _MASSES @ squares.square()])
        )
    return checks


def sum_checks(y: Tensor, mean: Tensor, variance: Tensor, step: float) -> list[Tensor]:
    """For means alone: one check by an assumed `variance`, and one by the errors that were seen.

    The first is wrong for a group that varies more than others, and the second for one that happens to lack
    its large targets. So a group is off only if it fails both.
    """
    squares = (y - mean).square()
    moments = ((variance, variance * step**2), (squares, squares.square()))
    return [torch.column_stack([y, y, mean, *own]) for own in moments]


def weighted(checks: Tensor, weight: Tensor) -> Tensor:
    """`checks` is `[rows, checks, 5]`."""
    return checks * weight[:, None, None] ** weight.new_tensor([1, 1, 1, 2, 4])


class Check(NamedTuple):
    """One group's sums."""

    least: float
    most: float
    expected: float
    variance: float
    fourth: float

    @property
    def observed(self) -> float:
        """Ties count in the forecast's favour."""
        return (
            self.least if self.least == self.most else min(max(self.expected, self.least), max(self.most, 0))
        )

    def error(self, whole: float = math.inf) -> float:
        """`|observed - expected| / (2 * the larger)`, so twice the expected gives 0.25.

        For a count among `whole` rows, it is of the rarer outcome.
        """
        low, high = sorted((self.observed, self.expected))
        return min((high - low) / (2 * min(max(high, -low), whole - low)), 0.5) if high > low else 0.0

    def chance(self, rows_per_unit: float = 1.0) -> float:
        """How often right forecasts are this far off, either way.

        It is the tail of a Poisson count with the same variance, whose steps are as large as the rows' fourth
        moments ask. So it holds where a few rows make most of the sum.
        """
        from scipy.special import gammainc

        mean, gap = self._in_steps(rows_per_unit)
        return min(1.0, 2 * float(gammainc(mean + gap, mean))) if gap > 0.5 else 1.0

    def clarity(self) -> float:
        """That tail as a normal score, which still ranks groups where their chances round to 0."""
        mean, gap = self._in_steps(1.0)
        return math.sqrt(max(2 * ((mean + gap) * math.log1p(gap / mean) - gap), 0))

    def _in_steps(self, rows_per_unit: float) -> tuple[float, float]:
        gap = abs(self.observed - self.expected)
        if gap <= _ROUNDING * abs(self.expected):
            return 1.0, 0.0
        # Without variance, what was forecast as impossible has happened.
        step = rows_per_unit * math.sqrt(self.fourth / self.variance) if self.fourth > 0 else gap
        return rows_per_unit * self.variance / step**2 + 1e-12, gap / step
