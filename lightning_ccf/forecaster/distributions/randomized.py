"""Randomized forecasts `h[x, r]` for a batch of rows, before `r` is drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.likelihood import Grid, pit_and_nll, pit_score
from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise


class Randomized(Protocol):
    def at(self, r: Tensor) -> Map:
        """Each row's distribution for its draw `r`."""

    def pit(self, y: Tensor, r: Tensor, grid: Grid | None, tie: Tensor) -> Tensor:
        """`h[x, r](y)`. On a grid, the uniform draw `tie` places it between `CDF(y-)` and `CDF(y)`."""

    def mean_pit(self, y: Tensor) -> Tensor:
        """The mean of `h[x, r](y)` over `r`."""


def stratified_draws(count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


def dial_map(a: float, r: Tensor) -> Map:
    """`z -> a * z + sqrt(1 - a^2) * ndtri(r)`."""
    shift = ndtri(r) * math.sqrt(1 - a**2) if a < 1 else torch.zeros_like(r)
    return Standardise(-shift / a, r.new_tensor(1 / a))


@dataclass(frozen=True)
class Dial:
    """`h[x, r](y) = Phi(a * z + sqrt(1 - a^2) * ndtri(r))`, where `z` is the score of `y` under `base`."""

    base: Map
    a: float

    def at(self, r: Tensor) -> Map:
        if self.a == 1:
            return self.base
        return Chain(self.base, dial_map(self.a, r))

    def pit(self, y: Tensor, r: Tensor, grid: Grid | None, tie: Tensor) -> Tensor:
        # A tie is broken under the base. Only then does a calibrated base stay calibrated at every `a`.
        return ndtr(dial_map(self.a, r).forward(pit_score(self.base, y, grid, tie))[0])

    def mean_pit(self, y: Tensor) -> Tensor:
        return ndtr(self.base.forward(y)[0] * (self.a / math.sqrt(2 - self.a**2)))


@dataclass(frozen=True)
class Learned:
    """A network that reads `r`. Its mean over `r` has no closed form."""

    distribution: Callable[[Tensor], Map]
    draws: int = 16

    def at(self, r: Tensor) -> Map:
        return self.distribution(r)

    def pit(self, y: Tensor, r: Tensor, grid: Grid | None, tie: Tensor) -> Tensor:
        return pit_and_nll(self.at(r), y, grid, tie)[0]

    def mean_pit(self, y: Tensor) -> Tensor:
        pits = [ndtr(self.at(r.expand_as(y)).forward(y)[0]) for r in stratified_draws(self.draws)]
        return torch.stack(pits).mean(0)
