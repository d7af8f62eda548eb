"""Exposure as time at risk: events come at a rate, and so no exposure means no event."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_ccf.forecaster.table.profile import Profile

_RAREST, _LEAST_EVENTS, _MOST_LOG_RATIO = 1e-4, 1e-30, 20.0


@dataclass(frozen=True)
class Hazard:
    """`base` is the usual row's expected number of events. No row's rate is below the share `floor` of it.

    Exposures are in units of the median one.
    """

    base: float
    floor: float

    @classmethod
    def of(cls, profile: Profile) -> "Hazard":
        """The rate at which the training exposures would give as many targets of 0 as there were."""
        target, shape = profile.target, profile.target.shape
        assert profile.exposures is not None and shape is not None
        if target.yes_or_no:
            zeros = target.tied if target.values.median == 0 else 1 - target.tied
        else:
            zeros = shape.atom_shares[0]
        zeros = min(max(zeros, _RAREST), 1 - _RAREST**2)
        exposures = np.array(profile.exposures.quantiles[1:-1]) / profile.exposures.median
        log_rates = np.linspace(-20, 20, 801)
        chances = np.exp(-np.exp(log_rates)[:, None] * exposures).mean(1)
        base = float(np.exp(np.interp(-zeros, -chances, log_rates)))
        return cls(base, shape.least_chance(1 - zeros) / (1 - zeros))

    def events(self, log_ratios: Tensor, exposure: Tensor) -> Tensor:
        """The expected events of rows whose rates are `exp(log_ratios)` times the usual one."""
        ratios = self.floor + (1 - self.floor) * log_ratios.clamp(max=_MOST_LOG_RATIO).exp()
        return (self.base * ratios * exposure).clamp(min=_LEAST_EVENTS)

    def size(self, events: Tensor) -> Tensor:
        """How many events a row has if it has any, over that number for the usual row."""
        return events / -(-events).expm1() * float(-np.expm1(-self.base) / self.base)


def log_chance_of_any(events: Tensor) -> Tensor:
    return (-(-events).expm1()).log()
