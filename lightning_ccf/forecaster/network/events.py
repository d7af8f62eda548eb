"""The ensembles for a target that tells whether events came, or how many."""

import math
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.special import ndtri

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.distributions.maps import Map, PiecewiseLinear, chance_above
from lightning_ccf.forecaster.network.effects import LOCATION
from lightning_ccf.forecaster.network.hazard import log_chance_of_any
from lightning_ccf.forecaster.network.packed import PackedNetwork
from lightning_ccf.forecaster.table.cells import in_pieces
from lightning_ccf.forecaster.table.profile import Profile

# The log rates at which a count's components start, and how fast they part from their row's rate.
_FIRST_LOG_RATES, _SHAPE_PACE = (-0.5, 0.0, 0.4), 0.3
_MOST_COUNTED = 50
# The CDF has no more digits than this, and must rise even beyond them.
_LEAST_TAIL, _LEAST_RISE = 1e-13, 1e-6


class EventNetwork(PackedNetwork):
    @abstractmethod
    def log_likelihoods(self, encoded: Tensor, y: Tensor) -> Tensor:
        """The log of each member's chance of the standardised target `y`, as `[rows, members]`."""


class OutcomeNetwork(EventNetwork):
    """The ensemble for a target of yes or no. Its chance of yes is the mean of the members' chances."""

    base_odds: Tensor

    def __init__(self, profile: Profile, settings: ModelConfig) -> None:
        super().__init__(profile, settings, outputs=1)
        self.border = self.units.standardise(sum(profile.target.values.levels) / 2)
        self.register_buffer("base_odds", torch.zeros(()))
        target = profile.target
        assert target.shape is not None
        least = target.shape.least_chance(1 - target.tied)
        self.keep_chances([least, 0.0] if target.values.median < target.values.levels[1] else [0.0, least])

    def start_at_base_rate(self, y: Tensor, weight: Tensor) -> None:
        rates = (torch.stack([weight[y > self.border].sum(), weight[y < self.border].sum()]) + 0.5) / (
            weight.sum() + 1
        )
        yes, no = self.beyond_least(rates).log()
        self.base_odds.copy_(yes - no)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Each member's log odds of yes."""
        passed = self.run(numbers, codes)
        lead = (
            passed.outputs
            if passed.effects is None
            else passed.outputs + passed.effects[:, :, LOCATION, None]
        )
        if self.hazard:
            events = self.hazard.events(lead, passed.exposure)[:, :, 0]
            return log_chance_of_any(events) + events
        odds = self.base_odds + lead
        if not self.least_in_all:
            return odds[:, :, 0]
        yes, no = self.kept(logsigmoid(torch.cat([odds, -odds], 2))).unbind(2)
        return yes - no

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        return chance_above(self.border, encoded.sigmoid().mean(1))

    def log_likelihoods(self, encoded: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(torch.where((y > self.border)[:, None], encoded, -encoded))


def has_small_counts(profile: Profile) -> bool:
    target = profile.target
    is_small = target.values.quantiles[-1] <= _MOST_COUNTED and not (target.shape and target.shape.far)
    return target.is_count and is_small


class CountNetwork(EventNetwork):
    """The ensemble for small counts with an exposure. Each member forecasts a mixture of Poisson counts."""

    first_rates: Tensor
    counts: Tensor

    def __init__(self, profile: Profile, settings: ModelConfig) -> None:
        super().__init__(profile, settings, outputs=1 + 2 * len(_FIRST_LOG_RATES))
        assert self.hazard is not None and profile.exposures is not None
        values = profile.target.values
        # Where zeros are few, the median says more about the rate.
        self.hazard = replace(self.hazard, base=values.median) if values.median > 1 else self.hazard
        self.most_exposure = 2 * profile.exposures.quantiles[-1] / profile.exposures.median
        counts = torch.arange(4 * values.quantiles[-1] + 16)
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("first_rates", torch.tensor(_FIRST_LOG_RATES), persistent=False)
        self.log_factorials = [math.lgamma(count + 1) for count in range(len(counts))]

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Each component's expected count, its log weight, and a stretch: `[rows, members, components, 3]`.

        The CDF is worked out for a limited range of counts. A far larger exposure stretches that.
        """
        assert self.hazard is not None
        passed, count = self.run(numbers, codes), len(_FIRST_LOG_RATES)
        level, rates, logits = passed.outputs.split([1, count, count], 2)
        level = level if passed.effects is None else level + passed.effects[:, :, LOCATION, None]
        stretch = (passed.exposure / self.most_exposure).clamp(min=1)
        events = self.hazard.events(level + self.first_rates + _SHAPE_PACE * rates, passed.exposure / stretch)
        weights = (_SHAPE_PACE * logits).log_softmax(2)
        return torch.stack([events.clamp(max=0.6 * len(self.counts)), weights, stretch.expand_as(events)], 3)

    def _scores(self, encoded: Tensor) -> Tensor:
        events, log_weights = (encoded[..., part].flatten(1)[:, :, None] for part in (0, 1))
        logs = log_weights + self.counts * events.log() - events - encoded.new_tensor(self.log_factorials)
        below = (logs.exp().sum(1) / self.members).cumsum(1)
        return ndtri(below.clamp(_LEAST_TAIL, 1 - _LEAST_TAIL)) + _LEAST_RISE * self.counts

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        edges = self.units.standardise((self.counts + 0.5) * encoded[:, 0, 0, 2, None])
        return PiecewiseLinear(edges, in_pieces(self._scores, 256, encoded))

    def log_likelihoods(self, encoded: Tensor, y: Tensor) -> Tensor:
        events, log_weights, _ = encoded.unbind(3)
        counts = (self.units.median + self.units.scale * y).round()[:, None, None]
        return (log_weights + counts * events.log() - events - (counts + 1).lgamma()).logsumexp(2)
