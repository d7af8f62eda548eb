"""The part of a forecast that follows time: a trend with one bend, lasting steps, and the seasons."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lightning_ccf.forecaster.table.profile import Profile

_YEAR = 365.2425
# Only times that overlap their own start a year later can tell a season from a trend. Until each day has come
# twice, a season must be smooth, or it would replay last year's luck.
_YEARS_FOR_SEASONS, _YEARS_FOR_DETAIL, _SMOOTH_WAVES = 1.1, 2.0, 2
# A regressor that is stretched by this is all but free of the ridge regression's penalty.
_FREE = 100.0
_SLOPE_PACE, _SERIES_IN_ALL = 0.1, 256
# A step is at least so many deviations of the noise high, with this square of its t statistic. It must have
# lasted this share of the rows, or a holiday in the last week would pass for one.
_MOST_STEPS, _CUTS, _LEAST_HEIGHT, _LEAST_EVIDENCE, _LEAST_LASTING = 4, 256, 1.5, 40.0, 0.03


class Trend(nn.Module):
    """The layers do not see the time, but they set the trend's slope from the other features.

    The bend and the steps come from the first regression. So do the `series`' own levels, without which it
    would not see a step through the differences between them.
    """

    waves: Tensor
    first_slopes: Tensor
    step_times: Tensor
    heights: Tensor
    series: Tensor

    def __init__(self, profile: Profile, lines: int) -> None:
        super().__init__()
        name, columns = str(profile.trend_column), profile.columns
        self.place, self.times = columns.numeric_features.index(name), profile.numeric[name]
        self.first, self.last = map(self.times.standardise, profile.times)
        years = (self.last - self.first) * self.times.scale / _YEAR if name in columns.dates else 0.0
        self.has_seasons, has_detail = years >= _YEARS_FOR_SEASONS, years >= _YEARS_FOR_DETAIL
        self.unread = [name] if has_detail else profile.slow_columns
        turns = torch.arange(lines) // 2 + 1
        heights = ((turns <= _SMOOTH_WAVES) | torch.tensor(has_detail)) / turns
        waves = torch.stack([2 * math.pi * turns, torch.arange(lines) % 2 * math.pi / 2, heights])
        sizes = [len(profile.categories[name]) + 2 for name in columns.categorical_features]
        width = max(min(max(sizes, default=1), _SERIES_IN_ALL // max(len(sizes), 1)), 1)
        self.register_buffer("waves", waves, persistent=False)
        self.register_buffer("first_slopes", torch.zeros(2))
        self.register_buffer("step_times", torch.full((_MOST_STEPS,), self.first - 1))
        self.register_buffer("heights", torch.zeros(1 + _MOST_STEPS))
        self.register_buffer("series", torch.zeros(len(sizes), width))

    def seasons(self, numbers: Tensor) -> Tensor:
        """Waves over the year, as `[rows, lines]`."""
        years = (self.times.median + self.times.scale * numbers[:, self.place, None].nan_to_num()) / _YEAR
        return (years * self.waves[0] + self.waves[1]).cos() * self.waves[2]

    def _time(self, numbers: Tensor) -> Tensor:
        """`[rows, 1]`. The trend is followed for as long again as it was seen, and is level from there on."""
        span = self.last - self.first
        return numbers[:, self.place, None].nan_to_num().clamp(self.first - span, self.last + span)

    def _shapes(self, numbers: Tensor) -> Tensor:
        """A bend, and each step as 1 before it and 0 from it on. All are level beyond the known times."""
        time = self._time(numbers).clamp(self.first, self.last)
        bend = ((2 * time - self.first - self.last) / (self.last - self.first)).square()
        # Without seasons beside it, a bend would only follow the part of one that was seen.
        return torch.cat([bend * self.has_seasons, (time < self.step_times).to(numbers.dtype)], 1)

    def _places(self, codes: Tensor) -> Tensor:
        count, width = self.series.shape
        return codes.clamp(max=width - 1) + width * torch.arange(count, device=codes.device)

    def forward(self, numbers: Tensor, codes: Tensor, outputs: Tensor) -> Tensor:
        """The two effects as `[rows, members, 2]`, which is also the shape of the layers' `outputs`."""
        level = (self._shapes(numbers) * self.heights).sum(1)
        if len(self.series):
            level = level + self.series.flatten()[self._places(codes)].sum(1)
        slopes = self.first_slopes + _SLOPE_PACE * outputs
        return slopes * self._time(numbers)[:, None] + torch.stack([level, 0 * level], 1)[:, None]

    @property
    def size(self) -> int:
        return 2 + _MOST_STEPS + self.series.numel()

    def regressors(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """`[rows, size]`, for the regression from which training starts."""
        width = self.series.shape[1]
        series = one_hot(codes.clamp(max=width - 1), width).flatten(1)
        return torch.cat([_FREE * self._time(numbers), _FREE * self._shapes(numbers), series], 1)

    def start_at(self, weights: Tensor) -> None:
        slope, heights, series = weights.split([1, 1 + _MOST_STEPS, self.series.numel()])
        self.first_slopes[0] = _FREE * slope[0]
        self.heights.copy_(_FREE * heights)
        self.series.copy_(series.view_as(self.series))

    def find_steps(self, numbers: Tensor, regressors: Tensor, y: Tensor) -> None:
        """Add the clearest step in what the `regressors` leave of `y`, and again, while one is clear."""
        time = self._time(numbers)
        cuts = time.quantile(
            torch.linspace(_LEAST_LASTING, 1 - _LEAST_LASTING, _CUTS), interpolation="higher"
        )
        known, left = regressors.double(), torch.cat([y[:, None], time < cuts], 1).double()
        known, left = known - known.mean(0), left - left.mean(0)
        ridge = known.T @ known + torch.eye(known.shape[1])
        left = left - known @ torch.linalg.solve(ridge, known.T @ left)
        for step in range(_MOST_STEPS):
            sizes, products = left[:, 1:].square().sum(0) + 1e-6, left[:, 0] @ left[:, 1:]
            best = int((products.square() / sizes).argmax())
            left = left - left[:, 1 + best, None] * (left[:, 1 + best] @ left) / sizes[best]
            square = (products[best] / sizes[best]).square() / left[:, 0].square().mean()
            if not (square >= _LEAST_HEIGHT**2 and square * sizes[best] >= _LEAST_EVIDENCE):
                return
            self.step_times[step] = cuts[best]
