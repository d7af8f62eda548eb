"""Randomized forecasts `h[x, r]` for a batch of rows, before `r` is drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise


class Randomized(Protocol):
    def at(self, r: Tensor) -> Map:
        """Each row's distribution for its draw `r`."""

    def mean_pit(self, y: Tensor) -> Tensor:
        """The mean of `h[x, r](y)` over `r`."""


def stratified_draws(count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


@dataclass(frozen=True)
class Dial:
    """`h[x, r](y) = Phi(a * z + sqrt(1 - a^2) * ndtri(r))`, where `z` is the score of `y` under `base`."""

    base: Map
    a: float

    def at(self, r: Tensor) -> Map:
        if self.a == 1:
            return self.base
        shift = math.sqrt(1 - self.a**2) * ndtri(r)
        return Chain(self.base, Standardise(-shift / self.a, r.new_tensor(1 / self.a)))

    def mean_pit(self, y: Tensor) -> Tensor:
        return ndtr(self.base.forward(y)[0] * (self.a / math.sqrt(2 - self.a**2)))


@dataclass(frozen=True)
class Learned:
    """A network that reads `r`. Its mean over `r` has no closed form."""

    distribution: Callable[[Tensor], Map]
    draws: int = 16

    def at(self, r: Tensor) -> Map:
        return self.distribution(r)

    def mean_pit(self, y: Tensor) -> Tensor:
        pits = [ndtr(self.at(r.expand_as(y)).forward(y)[0]) for r in stratified_draws(self.draws)]
        return torch.stack(pits).mean(0)
