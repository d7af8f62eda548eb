"""The network of Zhao, Ma and Ermon: it reads `(x, r)` and gives a Gaussian."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lightning_ccf.forecaster.distributions.maps import Map, Standardise
from lightning_ccf.forecaster.network.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.table.profile import Numeric, Profile

_LEAST_DEVIATION, _MOST_DEVIATION = 0.01, 5.0
_WIDEST_RANGE = 12.0


def _range(column: Numeric) -> tuple[float, float]:
    """The start and length of the standardised column's range, without far outliers."""
    low = max(column.standardise(column.quantiles[0]), -_WIDEST_RANGE)
    return low, min(column.standardise(column.quantiles[-1]), _WIDEST_RANGE) - low or 1.0


class PaicNetwork(Network):
    """A perceptron that joins `r` to the input of each layer after the first. Dropout follows the last.

    The authors' constants suit their data, in which every column runs from 0 to 1. So each column is brought
    to that range, which leaves their data as it is.
    """

    ranges: Tensor

    def __init__(self, profile: Profile, width: int, depth: int, dropout: float) -> None:
        super().__init__(profile)
        ranges = [_range(profile.numeric[name]) for name in profile.columns.numeric_features]
        self.register_buffer("ranges", torch.tensor(ranges).view(-1, 2).T, persistent=False)
        self.target_start, self.target_length = _range(profile.target.values)
        self.first = FirstLayer(profile, len(ranges), width)
        self.layers = nn.ModuleList(nn.Linear(width + 1, width) for _ in range(depth - 1))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, 2)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        start, length = self.ranges
        inputs = ((numbers.nan_to_num() - start) / length).clamp(-1, 2)
        return leaky_relu(self.first(inputs, numbers, codes))

    def distribution(self, encoded: Tensor, r: Tensor) -> Map:
        hidden = encoded
        for layer in self.layers:
            hidden = leaky_relu(layer(torch.cat([hidden, r[:, None]], 1)))
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            mean, spread = self.head(self.dropout(full_precision(hidden))).unbind(1)
        deviation = _LEAST_DEVIATION + _MOST_DEVIATION * spread.sigmoid()
        return Standardise(self.target_start + self.target_length * mean, self.target_length * deviation)
