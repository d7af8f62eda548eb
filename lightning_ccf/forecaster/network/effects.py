"""Effects that bypass the members' layers: those of monotone features, and the trend in time."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.network.numbers import NumberInputs
from lightning_ccf.forecaster.network.trend import Trend
from lightning_ccf.forecaster.table.profile import Profile

# One effect moves the forecast's location. The other moves its chance of lying on a bound.
LOCATION, BOUNDS = 0, 1
_FIRST_WEIGHT, _CURVE_PACE, _GAIN_PACE = 0.003, 0.6, 0.5


class DirectEffects(nn.Module):
    """A rising or falling curve for each feature in `signs`, and any trend.

    The layers do not see these features, but set each curve's height from the others. So no weights can turn
    a curve round.
    """

    mask: Tensor
    places: Tensor
    signs: Tensor
    pace: Tensor
    first_curves: Tensor

    def __init__(
        self, profile: Profile, signs: Mapping[str, int], inputs: NumberInputs, members: int
    ) -> None:
        super().__init__()
        names, self.lines = profile.columns.numeric_features, inputs.slope.shape[1]
        self.trend = Trend(profile, self.lines) if profile.trend_column else None
        self.size = 2 * (len(signs) + (self.trend is not None))
        unread = {*signs, *(self.trend.unread if self.trend else ())}
        places = torch.tensor([names.index(name) for name in signs], dtype=torch.long)
        mask = torch.tensor([float(name not in unread) for name in names]).repeat_interleave(self.lines)
        pace = _CURVE_PACE / (inputs.slope[places] != 0).sum(1).sqrt()
        self.register_buffer("mask", mask, persistent=False)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("signs", torch.tensor([*signs.values()]).float()[:, None], persistent=False)
        self.register_buffer("pace", pace[:, None, None], persistent=False)
        self.register_buffer("first_curves", torch.full((len(signs), self.lines, 2), _FIRST_WEIGHT))
        self.curves = nn.Parameter(torch.zeros(members, len(signs), self.lines, 2)) if signs else None

    def for_layers(self, inputs: Tensor, numbers: Tensor) -> Tensor:
        """The inputs without those that have direct effects. Any seasons take the place of the time."""
        inputs = inputs * self.mask
        if self.trend is None or not self.trend.has_seasons:
            return inputs
        start = self.trend.place * self.lines
        return torch.cat([inputs[:, :start], self.trend.seasons(numbers), inputs[:, start + self.lines :]], 1)

    def _signed(self, inputs: Tensor) -> Tensor:
        return inputs.unflatten(1, (-1, self.lines)).index_select(1, self.places) * self.signs

    def forward(self, inputs: Tensor, numbers: Tensor, codes: Tensor, outputs: Tensor) -> Tensor:
        """Sum the effects as `[rows, members, 2]`. `outputs` is the layers' say, `[rows, members, size]`."""
        outputs = outputs.unflatten(2, (-1, 2))
        parts = [self.trend(numbers, codes, outputs[:, :, -1])] if self.trend else []
        if self.curves is not None:
            weights = (self.first_curves + self.pace * self.curves).abs()
            curves = (self._signed(inputs)[:, None, :, :, None] * weights).sum(3)
            gains = outputs[:, :, : len(self.places)] * _GAIN_PACE / self.first_curves.sum(1).clamp(min=1)
            parts.append((curves * gains.clamp(-10, 10).exp()).sum(2))
        return sum(parts[1:], parts[0])

    def regressors(self, inputs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        """The layers' inputs, and then what a regression needs in order to find the effects' start."""
        trend = [self.trend.regressors(numbers, codes)] if self.trend else []
        return torch.cat([self.for_layers(inputs, numbers), self._signed(inputs).flatten(1), *trend], 1)

    def start_at(self, weights: Tensor) -> None:
        """Take the effects' own `regressors`' weights. A curve loses its wrong turns, and keeps its rise."""
        if self.trend:
            self.trend.start_at(weights[-self.trend.size :])
        weights = weights[: len(self.places) * self.lines].view(-1, self.lines)
        rising = weights.clamp(min=0)
        kept = weights.sum(1, keepdim=True).clamp(min=0) / rising.sum(1, keepdim=True).clamp(min=1e-12)
        self.first_curves[:, :, LOCATION] += rising * kept
