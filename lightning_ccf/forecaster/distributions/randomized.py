"""Randomized forecasts `h[x, r]` for a batch of rows, before `r` is drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.distributions.likelihood import middle_score, pit_and_nll, pit_score
from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise
from lightning_ccf.forecaster.distributions.support import Support


class Randomized(Protocol):
    def at(self, r: Tensor) -> Map:
        """Each row's distribution for its draw `r`."""

    def plain(self) -> Map:
        """Each row's distribution without any noise."""

    def pit(self, y: Tensor, r: Tensor, support: Support, tie: Tensor) -> Tensor:
        """`h[x, r](y)`. Where `y` has a mass, the uniform `tie` places it between `CDF(y-)` and `CDF(y)`."""

    def mean_pit(self, y: Tensor, support: Support) -> Tensor:
        """The mean of `h[x, r](y)` over `r`."""


def stratified_draws(count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


def dial_map(a: float, r: Tensor) -> Map:
    """`z -> a * z + sqrt(1 - a^2) * ndtri(r)`."""
    shift = ndtri(r) * math.sqrt(1 - a**2) if a < 1 else torch.zeros_like(r)
    return Standardise(-shift / a, r.new_tensor(1 / a))


def approval_chance(good: Tensor, a: float, tolerated_chance: float) -> Tensor:
    """The share of draws under which a row is approved. `Phi(good)` is its plain chance of a good target."""
    needed = ndtri(good.new_tensor(1 - tolerated_chance))
    return ndtr((a * good - needed) / math.sqrt(1 - a**2)) if a < 1 else (good >= needed).double()


@dataclass(frozen=True)
class Dial:
    """`h[x, r](y) = Phi(a * z + sqrt(1 - a^2) * ndtri(r))`, where `z` is the score of `y` under `base`."""

    base: Map
    a: float

    def at(self, r: Tensor) -> Map:
        if self.a == 1:
            return self.base
        return Chain(self.base, dial_map(self.a, r))

    def plain(self) -> Map:
        return self.base

    def pit(self, y: Tensor, r: Tensor, support: Support, tie: Tensor) -> Tensor:
        # A tie is broken under the base. Only then does a calibrated base stay calibrated at every `a`.
        return ndtr(dial_map(self.a, r).forward(pit_score(self.base, y, support, tie))[0])

    def mean_pit(self, y: Tensor, support: Support) -> Tensor:
        return ndtr(middle_score(self.base, y, support) * (self.a / math.sqrt(2 - self.a**2)))


@dataclass(frozen=True)
class Learned:
    """A network that reads `r`. Its mean over `r` has no closed form.

    `central` is its forecast at `r = 0.5`, narrowed by as much as it was too wide on held-out rows.
    """

    distribution: Callable[[Tensor], Map]
    draws: int = 16
    central: Map | None = None

    def at(self, r: Tensor) -> Map:
        return self.distribution(r)

    def plain(self) -> Map:
        assert self.central is not None
        return self.central

    def pit(self, y: Tensor, r: Tensor, support: Support, tie: Tensor) -> Tensor:
        return pit_and_nll(self.at(r), y, support, tie)[0]

    def mean_pit(self, y: Tensor, support: Support) -> Tensor:
        pits = [ndtr(middle_score(self.at(r.expand_as(y)), y, support)) for r in stratified_draws(self.draws)]
        return torch.stack(pits).mean(0)
