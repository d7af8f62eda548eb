"""A mixture of logistic distributions in a warped target, and of atoms, as a rising map to `z`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad
from torch.special import log_ndtr, ndtri

from lightning_ccf.forecaster.distributions.likelihood import LOG_ROOT_TWO_PI
from lightning_ccf.forecaster.distributions.maps import Map

# Beyond these log odds of the CDF, the tails fall as a power: so a stray target costs tens of nats, not
# thousands.
_TAIL_ODDS, _TAIL_POWER = 20.0, 2.0
_FARTHEST_ODDS, _NEVER = 600.0, -1e30
_MOST_ITERATIONS, _TOLERANCE = 80, 1e-7
_POINTS, _ROUNDS = 8, 12


@dataclass(frozen=True)
class Mixture:
    """`CDF(x) = sum_j w_j sigmoid((warp(x) - location_j) / scale_j) + sum_a p_a [x >= atom_a]`.

    `log_weights`, `locations` and `scales` are `[rows, components]`, and `log_chances` is `[rows, atoms]`.
    Weights and chances sum to 1. `atoms` rises. It needs float64.
    """

    warp: Map
    log_weights: Tensor
    locations: Tensor
    scales: Tensor
    atoms: Tensor
    log_chances: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        warped, log_slope = self.warp.forward(x)
        u = (warped[..., None] - self.locations) / self.scales
        left = logsigmoid(u)
        right = left - u
        below, above = ((self.log_weights + part).logsumexp(-1) for part in (left, right))
        if len(self.atoms):
            passed = x[..., None] >= self.atoms
            below = torch.logaddexp(below, self.log_chances.where(passed, _NEVER).logsumexp(-1))
            above = torch.logaddexp(above, self.log_chances.where(~passed, _NEVER).logsumexp(-1))
        log_density = (self.log_weights + left + right - self.scales.log()).logsumexp(-1) + log_slope
        odds = below - above
        excess = ((odds.abs() - _TAIL_ODDS).clamp(min=0) / _TAIL_POWER).log1p()
        size = odds.abs().clamp(max=_TAIL_ODDS) + _TAIL_POWER * excess
        z = -odds.sign() * ndtri((-size).sigmoid())
        log_density = log_density - below - above - excess + logsigmoid(size) + logsigmoid(-size)
        return z, log_density + 0.5 * z.square() + LOG_ROOT_TWO_PI

    def inverse(self, z: Tensor) -> Tensor:
        z = z + torch.zeros_like(self.locations[:, 0])
        size = log_ndtr(z.abs()) - log_ndtr(-z.abs())
        size = (
            size.clamp(max=_TAIL_ODDS)
            + _TAIL_POWER * ((size - _TAIL_ODDS).clamp(min=0) / _TAIL_POWER).expm1()
        )
        odds = z.sign() * size.clamp(max=_FARTHEST_ODDS)
        if not len(self.atoms):
            return self.warp.inverse(self._solved(odds))
        # What the continuous part must hold on each side, once the atoms there are taken out.
        chances, below, above = self.log_chances.exp(), odds.sigmoid(), (-odds).sigmoid()
        u = (self.warp.forward(self.atoms)[0][:, None] - self.locations[:, None]) / self.scales[:, None]
        weights = self.log_weights.exp()[:, None]
        lower_atoms, upper_atoms = (
            pad(chances.cumsum(1), (1, 0)),
            pad(chances.flip(1).cumsum(1).flip(1), (0, 1)),
        )
        before = (weights * u.sigmoid()).sum(-1) + lower_atoms[:, :-1]
        after = (weights * (-u).sigmoid()).sum(-1) + upper_atoms[:, 1:]
        passed = (above[..., None] < after).sum(-1)
        reached = (below[..., None] > before).sum(-1)
        rows = torch.arange(chances.shape[0])
        # The level has its digits on its smaller side, and the continuous part's own mass gives the other.
        own = torch.where(odds < 0, below - lower_atoms[rows, passed], above - upper_atoms[rows, passed])
        rest = own.clamp(min=1e-260).log() - (weights.sum(-1)[:, 0] - own).clamp(min=1e-260).log()
        x = self.warp.inverse(self._solved(torch.where(odds < 0, rest, -rest)))
        return torch.where(reached > passed, self.atoms[passed.clamp(max=len(self.atoms) - 1)], x)

    def points(self, odds: Tensor, masses: Tensor) -> tuple[Tensor, Tensor]:
        """Values and their chances, `[points, rows]`: each component at these log `odds`, and the atoms."""
        values = self.warp.inverse(self.locations.T + self.scales.T * odds[:, None, None]).flatten(0, 1)
        chances = (self.log_weights.exp().T * masses[:, None, None]).flatten(0, 1)
        if not len(self.atoms):
            return values, chances
        atoms = self.atoms[:, None] + torch.zeros_like(values[0])
        return torch.cat([values, atoms]), torch.cat([chances, self.log_chances.exp().T])

    def _searched(self, odds: Tensor) -> Tensor:
        """As `_solved`, in a fixed number of steps: each looks at many points, between two of the last."""
        own = self.locations + odds[..., None] * self.scales
        low, width = own.amin(-1), own.amax(-1) - own.amin(-1)
        steps = torch.arange(1.0, _POINTS, dtype=odds.dtype).view(-1, *[1] * odds.ndim)
        weights, wanted = self.log_weights.softmax(1), odds.sigmoid()
        for _ in range(_ROUNDS):
            width = width / _POINTS
            parts = (((low + width * steps)[..., None] - self.locations) / self.scales).sigmoid()
            low = low + width * ((weights * parts).sum(-1) < wanted).sum(0)
        return low + width / 2

    def _solved(self, odds: Tensor) -> Tensor:
        """Where the continuous part's CDF has these log odds: Newton's method, kept within a bracket.

        Each number is iterated until it settles by itself, so its answer does not depend on its batch.
        """
        if torch.compiler.is_exporting():
            return self._searched(odds)
        count = self.locations.shape[1]
        # Mirrored into the lower tail, where a sum of sigmoids keeps its digits.
        side = torch.where(odds > 0, -1.0, 1.0)
        locations = (side[..., None] * self.locations).reshape(-1, count)
        rates, weights = (
            values.expand(*odds.shape, count).reshape(-1, count)
            for values in (1 / self.scales, self.log_weights.softmax(1))
        )
        wanted = -odds.abs().flatten()
        own = locations + wanted[:, None] / rates
        low, high, at = own.amin(1), own.amax(1), (weights * own).sum(1)
        result, open_ = at.clone(), torch.arange(len(at))
        last_miss = torch.full_like(at, math.inf)
        for _ in range(_MOST_ITERATIONS):
            parts = (at[:, None] - locations).mul_(rates).sigmoid_()
            weighted = weights * parts
            mass = weighted.sum(1)
            slope = weighted.addcmul_(weighted, parts, value=-1).mul_(rates).sum(1) / (mass * (1 - mass))
            miss = mass.log() - (-mass).log1p() - wanted
            low, high = torch.where(miss < 0, at, low), torch.where(miss < 0, high, at)
            newton = at - miss / slope
            trusted = (newton >= low) & (newton <= high) & (miss.abs() < 0.7 * last_miss)
            done = miss.abs() < _TOLERANCE
            at = torch.where(trusted, newton, torch.where(done, at, (low + high) / 2))
            result[open_], last_miss = at, miss.abs()
            if done.all():
                break
            if done.any():
                kept = (~done).nonzero()[:, 0]
                state = (open_, at, low, high, wanted, last_miss, locations, rates, weights)
                open_, at, low, high, wanted, last_miss, locations, rates, weights = (
                    values.index_select(0, kept) for values in state
                )
        return side * result.view_as(odds)
