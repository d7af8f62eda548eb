"""Typed rows in, forecasts out: a source of distributions, then repair, recalibration and the dial."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.likelihood import score_at
from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise
from lightning_ccf.forecaster.distributions.means import mean_of
from lightning_ccf.forecaster.distributions.randomized import Dial, Learned, Randomized
from lightning_ccf.forecaster.distributions.recalibration import recalibration_map
from lightning_ccf.forecaster.distributions.support import Support
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.repair.correction import Balance, Repair
from lightning_ccf.forecaster.repair.recency import Recency
from lightning_ccf.forecaster.table.cells import Cells, in_pieces
from lightning_ccf.forecaster.table.keys import SERVING_KEY
from lightning_ccf.forecaster.table.profile import Profile, as_matrix, finite_or_not

# For some rows, their distributions as a function of their draws `r`.
Source = Callable[[Cells], Callable[[Tensor], Map]]
# How much another model's forecasts say. Our own are whole distributions.
Stated = Literal["distribution", "quantiles", "interval", "means"]
# A row without exposure has its scores moved this far, where the chance of any target above 0 is exactly 0.
_UNEXPOSED = 40.0
_BATCH_ROWS = 4096
# The network's activations for this many rows stay in the processor's cache.
_CACHED_ROWS = 256
_MEAN_ROWS = 1024


def in_batches(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(start, _BATCH_ROWS) for start in range(0, len(table), _BATCH_ROWS))


class NetworkSource:
    """Runs in float64, so that an answer does not depend on the size of the batch that it came in."""

    def __init__(self, network: Network) -> None:
        self.network = network.double().eval().requires_grad_(False)

    def __call__(self, cells: Cells) -> Callable[[Tensor], Map]:
        encoded = in_pieces(self.network.encode, _CACHED_ROWS, *cells.network_input())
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
    states: Stated = "distribution"
    recency: Recency | None = None
    balance: Balance | None = None

    @property
    def has_plain(self) -> bool:
        """Whether a forecast without noise can be had that ought to be calibrated."""
        return not self.r_column and (self.a is not None or self.central_spread is not None)

    @property
    def priced(self) -> tuple[float, float]:
        """The limits within which a target counts in a mean."""
        low, high = finite_or_not(self.balance.plan.limits if self.balance else (None, None))
        least, most = self.support.plain().reach
        return max(low, least), min(high, most)

    def targets(self, table: pa.Table) -> Tensor:
        return torch.tensor(table[self.profile.columns.target].to_numpy())

    def groups(self, cells: Cells) -> Tensor:
        return cells.zeros.long() if self.group_column is None else cells.groups(self.group_column)

    def _calibrated(self, cells: Cells) -> Callable[[Tensor], Map]:
        given, after = self.source(cells), []
        if self.repair and not self.repair.changes_nothing:
            after += self.repair.maps(cells, given(cells.zeros + 0.5))
        if self.knots is not None:
            after.append(recalibration_map(self.knots, self.groups(cells)))
        if self.recency:
            after.append(self.recency.map(cells))
        return lambda r: Chain(given(r), *after)

    def family(self, rows: pa.Table | Cells) -> Randomized:
        cells = rows if isinstance(rows, Cells) else Cells.of(self.profile, rows)
        distribution = self._calibrated(cells)
        central = distribution(cells.zeros + 0.5)
        if exposure := self.profile.columns.exposure:
            central = Chain(
                central, Standardise(-_UNEXPOSED * (cells[exposure] == 0).double(), cells.zeros + 1)
            )
        if self.a is not None:
            return Dial(central, self.a)
        narrowed = Standardise(*torch.tensor([0.0, self.central_spread or 1.0], dtype=torch.float64))
        return Learned(distribution, central=Chain(central, narrowed))

    def chance(self, plain: Map, zeros: Tensor) -> Tensor:
        """The plain chance of yes, or of a target above 0."""
        return ndtr(-score_at(plain, zeros + zeros.new_tensor(self.profile.target.event_above), self.support))

    def mean(self, cells: Cells, plain: Map | None = None) -> Tensor:
        """Each row's expected value. `plain` saves working out the rows' plain forecasts again."""
        if plain is not None and (torch.compiler.is_exporting() or len(cells.numbers) <= _BATCH_ROWS):
            return self._mean(cells, plain)
        return in_pieces(
            lambda *piece: self._mean(cells.holding(*piece)), _MEAN_ROWS, cells.numbers, cells.codes
        )

    def _mean(self, cells: Cells, plain: Map | None = None) -> Tensor:
        target, exposure, support = self.profile.target, self.profile.columns.exposure, self.support.plain()
        if self.states == "means":
            mean = self.source(cells)(cells.zeros).inverse(cells.zeros)
            return self.balance.applied(cells, mean) if self.balance else mean
        if target.yes_or_no:
            no, yes = target.values.levels
            return no + (yes - no) * self.chance(plain or self.family(cells).plain(), cells.zeros)
        scale = cells.zeros + 1
        if exposure and self.profile.exposures and isinstance(self.source, NetworkSource):
            # The repair bends a distribution, so only a mean at one fixed exposure scales exactly.
            usual = self.profile.exposures.median
            plain, scale = (
                self._calibrated(cells.with_number(exposure, usual))(scale),
                cells[exposure] / usual,
            )
        priced = replace(support, reach=self.priced)
        mean = scale * mean_of(plain or self.family(cells).plain(), priced, target.values, cells.zeros)
        return (self.balance.applied(cells, mean) if self.balance else mean).clamp(*support.reach)

    def draws(self, name: str, keys: pa.ChunkedArray) -> NDArray[np.float64]:
        return uniform(derive_seed(self.seed, "serving", name), keys.to_numpy())

    def forecast(self, table: pa.Table) -> Forecast:
        return Forecasts.of(self, table).drawn(table)


class Forecasts:
    """A model's forecasts for some rows, each worked out only once."""

    def __init__(self, model: ForecastModel, cells: Cells) -> None:
        self.model, self.cells = model, cells
        self.family = model.family(cells)
        self.plain = self.family.plain()
        self._mean: Tensor | None = None

    @classmethod
    def of(cls, model: ForecastModel, table: pa.Table) -> "Forecasts":
        return cls(model, Cells.of(model.profile, table))

    def dialled(self, a: float) -> "Forecasts":
        other = copy.copy(self)
        other.model, other.family = replace(self.model, a=a), Dial(self.plain, a)
        return other

    def mean(self) -> Tensor:
        if self._mean is None:
            self._mean = self.model.mean(self.cells, self.plain)
        return self._mean

    def chance(self) -> Tensor:
        return self.model.chance(self.plain, self.cells.zeros)

    def drawn(self, table: pa.Table) -> Forecast:
        """What users get, at each row's own draw. `table` holds the same rows, with their keys."""
        model, keys = self.model, table[SERVING_KEY]
        unseen = as_matrix(list(model.profile.unseen(table).values()), len(table), np.int64).sum(1)
        return Forecast(
            self.family,
            model.draws("r", keys),
            keys.to_numpy(),
            model.support,
            model.profile.target.event_above if model.states == "distribution" else None,
            unseen,
            None if model.levels else self.mean,
            has_spread=model.states != "means",
        )
