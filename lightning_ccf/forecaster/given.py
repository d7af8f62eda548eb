"""Another model's forecasts, from a file: means with or without a deviation, quantiles, or a probability."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.distributions.maps import Map, PiecewiseLinear, Standardise, chance_above
from lightning_ccf.forecaster.distributions.support import support_of
from lightning_ccf.forecaster.metrics.uniformity import calibration_error, chance_of_error
from lightning_ccf.forecaster.model import ForecastModel, Stated
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.profile import Profile, as_matrix
from lightning_ccf.forecaster.table.typed import Where

_MOST_REVERSED = 0.2
_TIE_GAP, _ROUNDING = 1e-12, 1e-15
_UNEVEN_DRAWS, _BEYOND_CHANCE = 0.01, 1e-6


@dataclass(frozen=True)
class GivenForecasts:
    """`names` is the mean and any deviation, the quantiles in the order of `levels`, or a probability."""

    names: tuple[str, ...]
    levels: tuple[float, ...] = ()
    r_column: str | None = None
    # For a probability: halfway from the target's value for no to that for yes.
    border: float = 0.5
    # Beside quantiles: the chance of a target above 0.
    chance_column: str | None = None
    alone: Literal["means", "interval"] | None = None
    # For means that are for each unit of exposure: the column of exposures.
    per_unit_of: str | None = None

    @property
    def is_probability(self) -> bool:
        return len(self.names) == 1 and not self.alone

    def model(self, profile: Profile, seed: int) -> ForecastModel:
        target, source = profile.target, self
        if self.is_probability:
            if not target.yes_or_no:
                raise InputError(
                    f"Column {self.names[0]!r} holds a chance of yes, but the target "
                    f"{profile.columns.target!r} has more than two values. Give a mean and a deviation, or "
                    "quantiles."
                )
            source = replace(self, border=sum(target.values.levels) / 2)
        model = ForecastModel(profile, source, support_of(target, self.is_probability), seed)
        states: Stated = self.alone or ("quantiles" if self.levels else "distribution")
        return replace(
            model, r_column=self.r_column, levels=self.levels, chance_column=self.chance_column, states=states
        )

    @property
    def notes(self) -> list[str]:
        if self.is_probability:
            notes = [f"Column {self.names[0]!r} is read as the chance of yes"]
        elif self.alone == "means":
            unit = f"each unit of {self.per_unit_of!r}" if self.per_unit_of else "the whole row"
            notes = [f"Column {self.names[0]!r} is read as the expected value for {unit}, with no spread"]
            notes[0] += " (name it `rate` or `expected` to say which)" * bool(self.per_unit_of)
        elif self.alone:
            coverage = self.levels[1] - self.levels[0]
            notes = [f"Columns {self.names[0]!r} and {self.names[1]!r} are read as a {coverage:.0%} interval"]
        elif self.levels:
            notes = [
                f"Forecasts are read from the quantiles {', '.join(self.names)}, at the levels "
                f"{', '.join(f'{level:g}' for level in self.levels)}"
            ]
            notes += [f"Column {self.chance_column!r} is read as the chance of a target above 0"] * bool(
                self.chance_column
            )
        else:
            notes = [
                f"Forecasts are read as Gaussians with mean {self.names[0]!r} and deviation {self.names[1]!r}"
            ]
        if self.r_column:
            notes.append(
                f"Column {self.r_column!r} is taken for the draws of randomized forecasts (if not, add it to "
                "data.ignore). The file has one draw a row, so the worst-group curve overstates their error, "
                "and its noise can hide a biased group: audit the plain forecasts too"
            )
        return notes

    def require_uniform_draws(self, sample: pa.Table) -> None:
        """The certificate's bound holds only if `r` is uniform."""
        if self.r_column:
            error = calibration_error(torch.tensor(sample[self.r_column].to_numpy()))
            if error > _UNEVEN_DRAWS and chance_of_error(error, len(sample)) < _BEYOND_CHANCE:
                raise InputError(
                    f"Column {self.r_column!r} is not spread evenly between 0 and 1, so it holds no "
                    f"independent draws. To audit without them, add data.ignore={self.r_column}."
                )

    def __call__(self, cells: Cells) -> Callable[[Tensor], Map]:
        values = torch.stack([cells[name] for name in self.names], 1)
        if self.alone == "means":
            # Only the centre of this stand-in is ever read.
            mean = values[:, 0] * (cells[self.per_unit_of] if self.per_unit_of else 1)
            return lambda r: Standardise(mean, torch.ones_like(mean))
        if self.is_probability:
            return lambda r: chance_above(self.border, values[:, 0])
        if not self.levels:
            return lambda r: Standardise(values[:, 0], values[:, 1])
        values = values.sort(1).values
        # Equal quantiles are an atom, which becomes a very steep stretch of the CDF.
        spread = values[:, -1:] - values[:, :1]
        gap = _TIE_GAP * spread.where(spread > 0, _TIE_GAP) + _ROUNDING * values[:, :1].abs()
        knots = values + gap * torch.arange(len(self.levels))
        return lambda r: PiecewiseLinear(knots, ndtri(values.new_tensor(self.levels)).expand_as(knots))

    def check(self, table: pa.Table, where: Where) -> Counter[str]:
        """Refuses what is no forecast, and counts the rows whose quantiles cross."""
        values = self._values(table)
        for name, part in ((self.r_column, "draw"), (self.chance_column, "chance")):
            if name and len(rows := np.flatnonzero(np.abs(table[name].to_numpy() - 0.5) > 0.5)):
                raise InputError(
                    f"Column {name!r} is not between 0 and 1 in {where(rows[0])}. "
                    f"If it is not the forecasts' {part}, list it in data.ignore."
                )
        if self.alone == "means":
            return Counter()
        if not self.levels:
            wrong = np.abs(values[:, 0] - 0.5) > 0.5 if self.is_probability else values[:, 1] <= 0
            if len(rows := np.flatnonzero(wrong)):
                rule = (
                    "probability must lie between 0 and 1"
                    if self.is_probability
                    else "deviation must be positive"
                )
                raise InputError(
                    f"Column {self.names[-1]!r} is {values[rows[0], -1]:g} in {where(rows[0])}. A {rule}."
                )
            return Counter()
        crossing, reversed_ = (np.diff(values) < 0).any(1), np.flatnonzero(values[:, -1] < values[:, 0])
        if len(reversed_) > max(len(values) * _MOST_REVERSED, 3):
            raise InputError(
                f"Quantiles cross in {where(reversed_[0])} and many others: column {self.names[-1]!r} is "
                f"below {self.names[0]!r}. Check that each column is named for its level."
            )
        return Counter({"whose quantiles cross, and were sorted": int(crossing.sum())})

    def _values(self, table: pa.Table) -> np.ndarray:
        return as_matrix([table[name].to_numpy() for name in self.names], len(table), np.float64)


def require_a_distribution(model: ForecastModel) -> None:
    if model.states in ("means", "interval"):
        raise InputError(
            f"These forecasts are {'means' if model.states == 'means' else 'intervals'} alone. To be "
            "randomized or recalibrated they need a deviation, or quantiles."
        )


def require_unrandomized(r_column: str | None) -> None:
    if r_column:
        raise InputError(
            f"These forecasts are randomized already. To dial them again, add data.ignore={r_column}."
        )
