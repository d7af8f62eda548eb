"""Effects that bypass the members' layers: those of monotone features, and the trend in time."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.network.numbers import NumberInputs
from lightning_ccf.forecaster.table.profile import Profile

# One effect moves the forecast's location. The other moves its chance of lying on a bound.
LOCATION, BOUNDS = 0, 1
_YEAR = 365.2425
_FIRST_WEIGHT, _CURVE_PACE, _GAIN_PACE, _SLOPE_PACE = 0.003, 0.6, 0.5, 0.2
# The time is stretched by this for the ridge regression, so that the trend is all but unpenalised.
_FREE = 100.0


class DirectEffects(nn.Module):
    """A rising or falling curve for each feature in `signs`, and a straight line in time.

    The layers see neither these features nor the time, but set each curve's height and the line's slope from
    the other features. So no weights can turn a curve round, and the line goes on past the last day.
    """

    mask: Tensor
    places: Tensor
    signs: Tensor
    pace: Tensor
    first_curves: Tensor
    first_slopes: Tensor

    def __init__(
        self, profile: Profile, signs: Mapping[str, int], inputs: NumberInputs, members: int
    ) -> None:
        super().__init__()
        names, self.lines = profile.columns.numeric_features, inputs.slope.shape[1]
        self.time = names.index(profile.trend_column) if profile.trend_column else None
        self.size = 2 * (len(signs) + (self.time is not None))
        self.has_seasons = profile.has_seasons
        if profile.trend_column:
            self.times = profile.numeric[profile.trend_column]
            self.first, self.last = (self.times.standardise(self.times.quantiles[end]) for end in (0, -1))
        # With less than a year, the month would only number the days once more.
        unread = {*signs, *([] if self.has_seasons else profile.slow_columns)}
        places = torch.tensor([names.index(name) for name in signs], dtype=torch.long)
        mask = torch.tensor([float(name not in unread) for name in names]).repeat_interleave(self.lines)
        pace = _CURVE_PACE / (inputs.slope[places] != 0).sum(1).sqrt()
        self.register_buffer("mask", mask, persistent=False)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("signs", torch.tensor([*signs.values()]).float()[:, None], persistent=False)
        self.register_buffer("pace", pace[:, None, None], persistent=False)
        self.register_buffer("first_curves", torch.full((len(signs), self.lines, 2), _FIRST_WEIGHT))
        self.register_buffer("first_slopes", torch.zeros(2))
        self.curves = nn.Parameter(torch.zeros(members, len(signs), self.lines, 2)) if signs else None

    def with_season(self, numbers: Tensor) -> Tensor:
        """Put the day of the year in the place of the time, spread over the time's own range."""
        if not self.has_seasons:
            return numbers
        years = (self.times.median + self.times.scale * numbers[:, self.time, None].nan_to_num()) / _YEAR
        season = self.first + (years - years.floor()) * (self.last - self.first)
        return torch.where(
            torch.arange(numbers.shape[1], device=numbers.device) == self.time, season, numbers
        )

    def _signed(self, inputs: Tensor) -> Tensor:
        return inputs.unflatten(1, (-1, self.lines)).index_select(1, self.places) * self.signs

    def _time(self, numbers: Tensor) -> Tensor:
        """The trend is followed for as long again as it was seen, and is level from there on."""
        span = self.last - self.first
        return numbers[:, self.time].nan_to_num().clamp(self.first - span, self.last + span)

    def forward(self, inputs: Tensor, numbers: Tensor, outputs: Tensor) -> Tensor:
        """Sum the effects as `[rows, members, 2]`. `outputs` is the layers' say, `[rows, members, size]`."""
        outputs, parts = outputs.unflatten(2, (-1, 2)), []
        if self.curves is not None:
            weights = (self.first_curves + self.pace * self.curves).abs()
            curves = (self._signed(inputs)[:, None, :, :, None] * weights).sum(3)
            gains = outputs[:, :, : len(self.places)] * _GAIN_PACE / self.first_curves.sum(1).clamp(min=1)
            parts.append((curves * gains.clamp(-10, 10).exp()).sum(2))
        if self.time is not None:
            slopes = self.first_slopes + _SLOPE_PACE * outputs[:, :, -1]
            parts.append(slopes * self._time(numbers)[:, None, None])
        return sum(parts[1:], parts[0])

    def regressors(self, inputs: Tensor, numbers: Tensor) -> Tensor:
        """What a regression needs in order to find the effects' start, as `[rows, regressors]`."""
        time = [] if self.time is None else [_FREE * self._time(numbers)[:, None]]
        return torch.cat([self._signed(inputs).flatten(1), *time], 1)

    def start_at(self, weights: Tensor) -> None:
        """Take the weights of `regressors`. A curve loses its wrong turns, and keeps its overall rise."""
        if self.time is not None:
            weights, self.first_slopes[LOCATION] = weights[:-1], _FREE * weights[-1]
        weights = weights.view(-1, self.lines)
        rising = weights.clamp(min=0)
        kept = weights.sum(1, keepdim=True).clamp(min=0) / rising.sum(1, keepdim=True).clamp(min=1e-12)
        self.first_curves[:, :, LOCATION] += rising * kept
