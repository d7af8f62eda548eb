"""The forecasts that users get: NumPy in and out, one distribution a row."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.distributions.likelihood import Grid, pit_and_nll
from lightning_ccf.forecaster.distributions.randomized import Randomized

Floats = NDArray[np.float64]
LEVELS = (0.05, 0.5, 0.95)


class Forecast:
    """Arguments are a number, one number a row, or an array whose last axis is the rows (or of length 1)."""

    def __init__(self, family: Randomized, r: Floats, keys: NDArray[np.uint64], grid: Grid | None) -> None:
        self.r = r
        self._family = family
        self._keys = keys
        self._grid = grid
        self._distribution = family.at(torch.tensor(r))

    def __len__(self) -> int:
        return len(self.r)

    def central(self) -> "Forecast":
        """The forecasts at `r = 0.5`, which hold no randomness."""
        return Forecast(self._family, np.full(len(self), 0.5), self._keys, self._grid)

    @property
    def median(self) -> Floats:
        """The point forecast. It does not depend on `r`."""
        return self.central().quantile(0.5)

    def cdf(self, y: ArrayLike) -> Floats:
        """`P(Y <= y)`."""
        values = self._by_row(y)
        if self._grid:
            values = self._grid.at_most(values) + self._grid.step / 2
        chance = ndtr(self._distribution.forward(values)[0])
        return torch.where(values.isinf(), (values > 0).double(), chance).numpy()

    def chance_below(self, y: ArrayLike) -> Floats:
        """`P(Y < y)`, which differs from `cdf` only for a discrete target."""
        return self.cdf(np.asarray(y, np.float64) - (1e-4 * self._grid.step if self._grid else 0))

    def quantile(self, level: ArrayLike) -> Floats:
        levels = self._by_row(level)
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError("A quantile's level must lie strictly between 0 and 1.")
        values = self._distribution.inverse(ndtri(levels))
        return (self._grid.nearest(values) if self._grid else values).numpy()

    def sample(self, draws: int = 1, seed: int = 0) -> Floats:
        """`[draws, rows]`. A row's draws depend on its key and on `seed`, not on the rows beside it."""
        return self.quantile(uniform(derive_seed(seed, "samples"), self._keys, np.arange(draws)[:, None]))

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log of the density in the target's units; for a discrete target, the log of the mass."""
        values = self._by_row(y)
        _, nll = pit_and_nll(self._distribution, values, self._grid, torch.zeros_like(values))
        impossible = values.isinf()
        if self._grid:
            impossible |= (self._grid.nearest(values) - values).abs() > 1e-4 * self._grid.step
        return (-nll).masked_fill(impossible, -torch.inf).numpy()

    def pit(self, y: ArrayLike) -> Floats:
        """`cdf(y)`; for a discrete target, a keyed draw between `chance_below(y)` and `cdf(y)`."""
        ties = torch.from_numpy(uniform(derive_seed("ties"), self._keys))
        return self._family.pit(self._by_row(y), torch.tensor(self.r), self._grid, ties).numpy()

    def quantile_columns(self, levels: Sequence[float] = LEVELS) -> dict[str, Floats]:
        values = self.quantile(np.asarray(levels)[:, None])
        return {f"q{float(level)}": column for level, column in zip(levels, values, strict=True)}

    def _by_row(self, values: ArrayLike) -> Tensor:
        tensor = torch.tensor(np.array(values, np.float64, order="C"))
        if tensor.ndim and tensor.shape[-1] not in (1, len(self)):
            raise InputError(
                f"There are {len(self)} rows but {tensor.shape[-1]} values. Give one value, one a row, "
                "or a column such as [[0.1], [0.9]] for several values on every row."
            )
        return tensor.expand(*tensor.shape[:-1], len(self))
