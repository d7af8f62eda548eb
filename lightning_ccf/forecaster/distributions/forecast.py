"""The forecasts that users get: NumPy in and out, one distribution a row."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll, score_at
from lightning_ccf.forecaster.distributions.randomized import Dial, Randomized, approval_chance
from lightning_ccf.forecaster.distributions.support import Support

Floats = NDArray[np.float64]
LEVELS, COVERAGE = (0.05, 0.5, 0.95), 0.9


class Forecast:
    """Arguments are a number, one number a row, or an array whose last axis is the rows (or of length 1)."""

    def __init__(
        self,
        family: Randomized,
        r: Floats,
        keys: NDArray[np.uint64],
        support: Support | None = None,
        event_above: float | None = None,
        unseen: NDArray[np.int64] | None = None,
        mean: Callable[[], Tensor] | None = None,
        has_spread: bool = True,
    ) -> None:
        self.r = r
        # For each row, how many of its values are unlike any that the model learned from.
        self.unseen = np.zeros(len(r), np.int64) if unseen is None else unseen
        self._family = family
        self._keys = keys
        self._support = support or Support()
        if isinstance(family, Dial) and family.a == 1:
            self._support = self._support.plain()
        self._event_above = event_above
        self._mean, self._has_spread = mean, has_spread
        self._distribution = family.at(torch.tensor(r))

    def __len__(self) -> int:
        return len(self.r)

    def _undrawn(self, family: Randomized) -> "Forecast":
        shared = (self._keys, self._support, self._event_above, self.unseen, self._mean, self._has_spread)
        return Forecast(family, np.full(len(self), 0.5), *shared)

    def plain(self) -> "Forecast":
        """The forecasts before any noise is added. Read probabilities and intervals from these."""
        return self._undrawn(Dial(self._family.plain(), 1.0))

    def central(self) -> "Forecast":
        """The randomized forecasts at `r = 0.5`. They hold no randomness, but are wider than `plain()`."""
        return self._undrawn(self._family)

    @property
    def median(self) -> Floats:
        """The point forecast. It does not depend on `r`."""
        return self.plain().quantile(0.5)

    @property
    def mean(self) -> Floats:
        """The plain expected value, balanced so that the means add up to the outcomes."""
        if self._mean is None:
            raise InputError("These forecasts came as quantiles, which say nothing of the mean.")
        return self._mean().numpy().copy()

    @property
    def probability(self) -> Floats:
        """The plain chance of yes; or, for a target that is often 0 and never less, of a value above 0."""
        if self._event_above is None:
            raise InputError("This target is no question of yes or no. Use `1 - forecast.plain().cdf(y)`.")
        return ndtr(-score_at(self._family.plain(), self._by_row(self._event_above), self._support)).numpy()

    def approval(self, bad_above: float, tolerated_chance: float) -> tuple[NDArray[np.bool_], Floats]:
        """Whether each row is approved, and its exact chance of that over all draws `r`.

        A row is approved if its forecast gives at most `tolerated_chance` to a target above `bad_above`.
        """
        if not isinstance(self._family, Dial):
            raise InputError("Only the dial gives an exact chance of approval. Use forecaster.name=dial.")
        if not 0 < tolerated_chance < 1:
            raise InputError("The tolerated chance must lie strictly between 0 and 1.")
        good = score_at(self._family.plain(), self._by_row(bad_above), self._support.plain())
        chance = approval_chance(good, self._family.a, tolerated_chance).numpy()
        return self.r > 1 - chance, chance

    def cdf(self, y: ArrayLike) -> Floats:
        """`P(Y <= y)`."""
        return ndtr(score_at(self._distribution, self._by_row(y), self._support)).numpy()

    def chance_below(self, y: ArrayLike) -> Floats:
        """`P(Y < y)`, which differs from `cdf` only where `y` has a chance of its own."""
        return ndtr(score_at(self._distribution, self._by_row(y), self._support, inclusive=False)).numpy()

    def quantile(self, level: ArrayLike) -> Floats:
        """The least `y` whose `cdf` reaches `level`."""
        levels = self._by_row(level)
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError("A quantile's level must lie strictly between 0 and 1.")
        return self._support.nearest(self._distribution.inverse(ndtri(levels))).numpy()

    def sample(self, draws: int = 1, seed: int = 0) -> Floats:
        """`[draws, rows]`. A row's draws depend on its key and on `seed`, not on the rows beside it."""
        return self.quantile(uniform(derive_seed(seed, "samples"), self._keys, np.arange(draws)[:, None]))

    def log_prob(self, y: ArrayLike) -> Floats:
        """The log of the density in the target's units, or of the chance of a discrete value or an atom.

        Where a continuous target is rounded, an atom's chance is divided by the rounding step.
        """
        values = self._by_row(y)
        _, nll = pit_and_nll(self._distribution, values, self._support, torch.zeros_like(values))
        return (-nll).masked_fill(~self._support.holds(values) & ~values.isnan(), -torch.inf).numpy()

    def pit(self, y: ArrayLike) -> Floats:
        """`cdf(y)`; where `y` has a chance of its own, a keyed draw from `chance_below(y)` to `cdf(y)`."""
        ties = torch.from_numpy(uniform(derive_seed("ties"), self._keys))
        return self._family.pit(self._by_row(y), torch.tensor(self.r), self._support, ties).numpy()

    def quantile_columns(self, levels: Sequence[float] = LEVELS) -> dict[str, Floats]:
        values = self.quantile(np.asarray(levels)[:, None])
        return {f"q{float(level)}": column for level, column in zip(levels, values, strict=True)}

    def _by_row(self, values: ArrayLike) -> Tensor:
        if not self._has_spread:
            raise InputError("These forecasts came as means alone, and say nothing else. Use `mean`.")
        tensor = torch.tensor(np.array(values, np.float64, order="C"))
        if tensor.ndim and tensor.shape[-1] not in (1, len(self)):
            raise InputError(
                f"There are {len(self)} rows but {tensor.shape[-1]} values. Give one value, one a row, "
                "or a column such as [[0.1], [0.9]] for several values on every row."
            )
        return tensor.expand(*tensor.shape[:-1], len(self))
