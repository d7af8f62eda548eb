"""Typed rows in, forecasts out: a source of distributions, then repair, recalibration and the dial."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise
from lightning_ccf.forecaster.distributions.randomized import Dial, Learned, Randomized
from lightning_ccf.forecaster.distributions.recalibration import recalibration_map
from lightning_ccf.forecaster.distributions.support import Support
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.repair.correction import Repair
from lightning_ccf.forecaster.table.groups import Grouping
from lightning_ccf.forecaster.table.keys import SERVING_KEY
from lightning_ccf.forecaster.table.profile import Profile, as_matrix

# For a table, its rows' distributions as a function of their draws `r`.
Source = Callable[[pa.Table], Callable[[Tensor], Map]]

_BATCH_ROWS = 4096
# The network's activations for this many rows stay in the processor's cache.
_CACHED_ROWS = 256


def in_batches(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(start, _BATCH_ROWS) for start in range(0, len(table), _BATCH_ROWS))


class NetworkSource:
    """Runs in float64, so that an answer does not depend on the size of the batch that it came in."""

    def __init__(self, network: Network, profile: Profile) -> None:
        self.network = network.double().eval().requires_grad_(False)
        self._profile = profile

    def __call__(self, table: pa.Table) -> Callable[[Tensor], Map]:
        inputs = {name: torch.from_numpy(array) for name, array in self._profile.encode(table).items()}
        pieces = zip(
            inputs["numbers"].double().split(_CACHED_ROWS), inputs["codes"].split(_CACHED_ROWS), strict=True
        )
        encoded = torch.cat([self.network.encode(*piece) for piece in pieces])
        target = self.network.units
        units = Standardise(encoded.new_tensor(target.median), encoded.new_tensor(target.scale))
        return lambda r: Chain(units, self.network.distribution(encoded, r))


@dataclass(frozen=True)
class ForecastModel:
    """`a` is None for a source that reads `r` itself. `knots` has a row for each group of `group_column`."""

    profile: Profile
    source: Source
    support: Support
    seed: int
    a: float | None = None
    repair: Repair | None = None
    knots: Tensor | None = field(default=None, compare=False)
    group_column: str | None = None
    # For a source that reads `r`: the spread of held-out scores under its forecast at `r = 0.5`.
    central_spread: float | None = None
    # For forecasts that came randomized: the column with their draws.
    r_column: str | None = None
    # For forecasts that came as quantiles: their levels, and any column with the chance of a target above 0.
    levels: tuple[float, ...] = ()
    chance_column: str | None = None

    @property
    def has_plain(self) -> bool:
        """Whether a forecast without noise can be had that ought to be calibrated."""
        return not self.r_column and (self.a is not None or self.central_spread is not None)

    def targets(self, table: pa.Table) -> Tensor:
        return torch.tensor(table[self.profile.columns.target].to_numpy())

    def groups(self, table: pa.Table) -> NDArray[np.int64]:
        if self.group_column is None:
            return np.zeros(len(table), np.int64)
        return Grouping(self.profile, self.group_column).codes(table)

    def _calibrated(self, table: pa.Table) -> Callable[[Tensor], Map]:
        given, after = self.source(table), []
        if self.repair and not self.repair.changes_nothing:
            after += self.repair.maps(self.profile, table, given(_middle(table)))
        if self.knots is not None:
            after.append(recalibration_map(self.knots, torch.from_numpy(self.groups(table))))
        return lambda r: Chain(given(r), *after)

    def family(self, table: pa.Table) -> Randomized:
        distribution = self._calibrated(table)
        central = distribution(_middle(table))
        if self.a is not None:
            return Dial(central, self.a)
        narrowed = Standardise(*torch.tensor([0.0, self.central_spread or 1.0], dtype=torch.float64))
        return Learned(distribution, central=Chain(central, narrowed))

    def bound_to(self, table: pa.Table) -> "ForecastModel":
        """For this table alone, with all but the dial already run, so that another `a` costs little."""
        distribution = self._calibrated(table)
        return replace(self, source=lambda _: distribution, repair=None, knots=None)

    def draws(self, name: str, keys: pa.ChunkedArray) -> NDArray[np.float64]:
        return uniform(derive_seed(self.seed, "serving", name), keys.to_numpy())

    def forecast(self, table: pa.Table) -> Forecast:
        keys, event_above = table[SERVING_KEY], None if self.levels else self.profile.target.event_above
        unseen = as_matrix(list(self.profile.unseen(table).values()), len(table), np.int64).sum(1)
        return Forecast(
            self.family(table), self.draws("r", keys), keys.to_numpy(), self.support, event_above, unseen
        )


def _middle(table: pa.Table) -> Tensor:
    return torch.full((len(table),), 0.5, dtype=torch.float64)
