"""The dial's base `G`: a warp of the target, then each row's own location, scale, skew and tails."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lightning_ccf.forecaster.distributions.maps import Chain, Map, SkewAndTails, Standardise
from lightning_ccf.forecaster.networks.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.networks.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import Profile

_RAMPS_IN_ALL, _MOST_RAMPS = 128, 32
_SOFT_LIMIT = 3.0
# How far each of the head's outputs can move: location, log scale, skew, log tails.
_REACH = (1e3, 6.0, 1.5, 1.0)


class NumberInputs(nn.Module):
    """Each number softly clipped, and as ramps between its quantiles, which can follow sharp changes."""

    source: Tensor
    start: Tensor
    slope: Tensor

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        columns = [profile.numeric[name] for name in profile.columns.numeric_features]
        count = min(_MOST_RAMPS, _RAMPS_IN_ALL // max(len(columns), 1))
        ramps = []
        for index, column in enumerate(columns if count > 1 else []):
            edges = sorted({column.standardise(column.quantile(k / count)) for k in range(count + 1)})
            ramps += [
                (index, low, 1 / max(high - low, 1e-6)) for low, high in zip(edges, edges[1:], strict=False)
            ]
        source, start, slope = torch.tensor(ramps).view(-1, 3).T
        for name, value in (("source", source.long()), ("start", start), ("slope", slope)):
            self.register_buffer(name, value.contiguous(), persistent=False)
        self.size = len(columns) + len(ramps)

    def forward(self, numbers: Tensor) -> Tensor:
        numbers = numbers.nan_to_num()
        clipped = _SOFT_LIMIT * (numbers / _SOFT_LIMIT).asinh()
        ramps = (numbers.index_select(1, self.source) - self.start).mul_(self.slope).clamp_(0, 1).sub_(0.5)
        return torch.cat([clipped, ramps], 1)


class WarpedNetwork(Network):
    """It starts as the best ridge regression of the best warp, and a perceptron learns what that misses."""

    ridge: Tensor
    intercept: Tensor
    residual: Tensor
    reach: Tensor

    def __init__(self, profile: Profile, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.warp = TargetWarp(profile.target)
        self.inputs = NumberInputs(profile)
        self.first = FirstLayer(profile, self.inputs.size, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, len(_REACH))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("ridge", torch.zeros(self.inputs.size))
        self.register_buffer("intercept", torch.zeros(()))
        self.register_buffer("residual", torch.ones(()))
        self.register_buffer("reach", torch.tensor(_REACH), persistent=False)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        inputs = self.inputs(numbers)
        hidden = silu(self.first(inputs, numbers, codes))
        for layer in self.layers:
            hidden = silu(layer(self.dropout(hidden)))
        # In bf16 a location would have two digits.
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            outputs = self.reach * (self.head(full_precision(hidden)) / self.reach).tanh()
            return torch.column_stack([inputs @ self.ridge + self.intercept, outputs])

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        linear, shift, log_scale, skew, log_tails = encoded.unbind(1)
        place = Standardise(linear + self.residual * shift, self.residual * log_scale.exp())
        return Chain(self.warp(), place, SkewAndTails(skew, log_tails.exp()))

    @torch.no_grad()
    def start_from(self, numbers: Tensor, y: Tensor) -> None:
        """Pick the warp and the penalty under which a ridge regression is likeliest on left-out rows."""
        candidates = self.warp.candidates()
        warped, log_slopes = self.warp.at(candidates.T).forward(y[:, None])
        inputs, warped = self.inputs(numbers).double(), warped.double()
        centred, targets = inputs - inputs.mean(0), warped - warped.mean(0)
        variances, directions = torch.linalg.eigh(centred.T @ centred)
        variances = variances.clamp(min=0)[:, None]
        along = directions.T @ (centred.T @ targets)
        penalties = torch.logspace(-1, 5, 13, dtype=torch.float64)[:, None, None]
        shrink = 1 / (variances + penalties)
        squares = targets.square().sum(0) - (along.square() * shrink * (2 - variances * shrink)).sum(1)
        # Generalised cross-validation, [penalties, warps].
        free = (len(y) - 1 - (variances * shrink).sum(1)).clamp(min=1e-3)
        deviations = ((squares * len(y)).clamp(min=0).sqrt() / free).clamp(min=1e-3)
        nll = (deviations.log() - log_slopes.mean(0)).nan_to_num(nan=torch.inf)
        penalty, best = divmod(int(nll.argmin()), len(candidates))
        self.warp.get_buffer("start").copy_(candidates[best])
        self.ridge.copy_(directions @ (shrink[penalty, :, 0] * along[:, best]))
        self.intercept.copy_(warped[:, best].mean() - inputs.mean(0) @ self.ridge.double())
        self.residual.copy_(deviations[penalty, best])
