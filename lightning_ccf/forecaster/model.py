"""Typed rows in, randomized forecasts out: a source of distributions, then recalibration, then the dial."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.likelihood import Grid
from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise
from lightning_ccf.forecaster.distributions.randomized import Dial, Learned, Randomized
from lightning_ccf.forecaster.distributions.recalibration import recalibration_map
from lightning_ccf.forecaster.nn.base import Network
from lightning_ccf.forecaster.table.groups import Grouping
from lightning_ccf.forecaster.table.keys import SERVING_KEY
from lightning_ccf.forecaster.table.profile import Profile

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
        self._network = network.double().eval().requires_grad_(False)
        self._profile = profile

    def __call__(self, table: pa.Table) -> Callable[[Tensor], Map]:
        inputs = {name: torch.from_numpy(array) for name, array in self._profile.encode(table).items()}
        pieces = zip(
            inputs["numbers"].double().split(_CACHED_ROWS), inputs["codes"].split(_CACHED_ROWS), strict=True
        )
        encoded = torch.cat([self._network.encode(*piece) for piece in pieces])
        target = self._profile.target.values
        units = Standardise(encoded.new_tensor(target.median), encoded.new_tensor(target.scale))
        return lambda r: Chain(units, self._network.distribution(encoded, r))


@dataclass(frozen=True)
class ForecastModel:
    """`a` is None for a source that reads `r` itself. `knots` has a row for each group of `group_column`."""

    profile: Profile
    source: Source
    seed: int
    a: float | None = None
    knots: Tensor | None = field(default=None, compare=False)
    group_column: str | None = None
    # For forecasts that came randomized: the column with their draws.
    r_column: str | None = None

    @property
    def grid(self) -> Grid | None:
        target = self.profile.target
        return Grid(target.values.median, target.step) if target.discrete and target.step else None

    def groups(self, table: pa.Table) -> NDArray[np.int64]:
        if self.group_column is None:
            return np.zeros(len(table), np.int64)
        return Grouping(self.profile, self.group_column).codes(table)

    def family(self, table: pa.Table) -> Randomized:
        given = self.source(table)
        after = (
            []
            if self.knots is None
            else [recalibration_map(self.knots, torch.from_numpy(self.groups(table)))]
        )
        family = Learned(lambda r: Chain(given(r), *after))
        if self.a is None:
            return family
        return Dial(family.at(torch.full((len(table),), 0.5, dtype=torch.float64)), self.a)

    def bound_to(self, table: pa.Table) -> "ForecastModel":
        """For this table alone, with its source already run, so that other settings of `a` cost little."""
        given = self.source(table)
        return replace(self, source=lambda _: given)

    def draws(self, name: str, keys: pa.ChunkedArray) -> NDArray[np.float64]:
        return uniform(derive_seed(self.seed, "serving", name), keys.to_numpy())

    def forecast(self, table: pa.Table) -> Forecast:
        keys = table[SERVING_KEY]
        return Forecast(self.family(table), self.draws("r", keys), keys.to_numpy(), self.grid)
