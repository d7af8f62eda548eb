"""Where a target's values can lie, and which of them have a chance of their own.

A distribution is a rising map of a latent number. Each observed value stands for a *cell* of latent numbers:
a single point for most values, and a stretch for a value on a grid, an atom, or a bound.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lightning_ccf.forecaster.table.profile import Target, finite_or_not

_EVERYTHING = (-math.inf, math.inf)
# Relative to the target's size: how near to an atom a value counts as that atom.
_NEAR = 1e-7


class Cell(NamedTuple):
    """`low` and `high` are finite. Where `open_below` or `open_above`, the cell goes on for ever that way."""

    low: Tensor
    high: Tensor
    open_below: Tensor
    open_above: Tensor
    has_mass: Tensor


@dataclass(frozen=True, kw_only=True)
class Support:
    """The real line, but for `atoms` and `bounds`, whose cells extend `half` to each side.

    No quantile leaves `reach`, which for a plain forecast is `plain_reach`. `log_step` is the log of a
    rounded target's step: a cell's chance is spread over that step, to stand beside other rows' densities.
    """

    atoms: tuple[float, ...] = ()
    bounds: tuple[float, float] = _EVERYTHING
    reach: tuple[float, float] = _EVERYTHING
    plain_reach: tuple[float, float] | None = None
    half: float = 0.0
    log_step: float = 0.0

    def plain(self) -> Self:
        return replace(self, reach=self.plain_reach or self.reach)

    @property
    def has_points(self) -> bool:
        return bool(self._points)

    @property
    def has_masses(self) -> bool:
        return self.has_points

    @property
    def _points(self) -> list[float]:
        return [*self.atoms, *filter(math.isfinite, self.bounds)]

    def _snapped(self, y: Tensor) -> tuple[Tensor, Tensor]:
        y = y.clamp(*self.bounds)
        on_point = torch.zeros_like(y, dtype=torch.bool)
        for point in self._points:
            near = (y - point).abs() <= self.half
            y, on_point = y.masked_fill(near, point), on_point | near
        return y, on_point

    def cell(self, y: Tensor) -> Cell:
        """A value beyond a bound counts as that bound."""
        y, has_mass = self._snapped(y)
        half = self.half * has_mass.to(y.dtype)
        return Cell(y - half, y + half, y <= self.bounds[0], y >= self.bounds[1], has_mass)

    def nearest(self, latent: Tensor) -> Tensor:
        """The value that is observed for a latent number."""
        return self._snapped(latent.clamp(*self.reach))[0]

    def edge(self, y: Tensor, inclusive: bool) -> Tensor:
        """The latent number below which lie the values up to `y`, with or without `y` itself."""
        edge = y
        for point in self._points:
            slack = 1e-3 * self.half
            counted = y >= point - slack if inclusive else y > point + slack
            side = (2 * counted.to(y.dtype) - 1) * self.half
            edge = torch.where((y - point).abs() <= self.half, point + side, edge)
        return edge

    def holds(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y >= self.bounds[0] - self.half) & (y <= self.bounds[1] + self.half)


@dataclass(frozen=True)
class Grid(Support):
    """The values `origin + k * step` of a discrete target. Each takes the mass of the cell around it."""

    origin: float
    step: float

    @property
    def has_masses(self) -> bool:
        return True

    def cell(self, y: Tensor) -> Cell:
        y, half = y.clamp(*self.bounds), self.step / 2
        ends = y - half < self.bounds[0], y + half > self.bounds[1]
        return Cell(y - half, y + half, *ends, torch.ones_like(y, dtype=torch.bool))

    def nearest(self, latent: Tensor) -> Tensor:
        return self._value(((latent.clamp(*self.reach) - self.origin) / self.step - 0.5).ceil())

    def edge(self, y: Tensor, inclusive: bool) -> Tensor:
        slack = 1e-6 if inclusive else -1e-4
        return self._value(((y - self.origin) / self.step + slack).floor()) + self.step / 2

    def holds(self, y: Tensor) -> Tensor:
        value = self._value(((y - self.origin) / self.step).round())
        return super().holds(y) & ((value - y).abs() <= 1e-4 * self.step)

    def _value(self, cell: Tensor) -> Tensor:
        # Without rounding, three steps of 0.1 would print as 0.30000000000000004.
        return (self.origin + cell * self.step).round(decimals=10 - math.floor(math.log10(self.step))) + 0.0


def support_of(target: Target, with_atoms: bool) -> Support:
    """`with_atoms` says whether the model can give an atom, or each of two outcomes, its own chance."""
    shape, values = target.shape, target.values
    bounds = finite_or_not(shape.bounds) if shape else _EVERYTHING
    reach = finite_or_not(shape.reach) if shape else _EVERYTHING
    plain = finite_or_not(shape.plain_reach) if shape else reach
    if target.yes_or_no and with_atoms:
        bounds = reach = plain = (values.levels[0], values.levels[1])
    if target.discrete and target.step:
        step, origin = target.step, values.median

        def inward(low: float, high: float) -> tuple[float, float]:
            steps = torch.tensor([low - origin, origin - high], dtype=torch.float64) / step
            first, last = (steps - 1e-6).ceil().tolist()
            return origin + first * step, origin - last * step

        return Grid(origin, step, bounds=inward(*bounds), reach=inward(*reach), plain_reach=inward(*plain))
    atoms = shape.atoms if shape and with_atoms else ()
    size = max([(shape.rest if shape else values).scale, *map(abs, atoms)])
    half = target.step / 2 if target.step else _NEAR * size
    log_step = math.log(target.step or 1)
    return Support(atoms=atoms, bounds=bounds, reach=reach, plain_reach=plain, half=half, log_step=log_step)
