"""The dial's base `G`: a warp of the target, then each row's own location, scale, skew and tails."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from lightning_ccf.forecaster.distributions.maps import Chain, Map, SkewAndTails, Standardise
from lightning_ccf.forecaster.nn.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.nn.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import QUANTILE_LEVELS, Profile

_RAMPS_IN_ALL, _MOST_RAMPS = 320, 32
_PLAIN_SLOPE, _PLAIN_LIMIT = 1 / 3, 2.0
# How far each of the head's outputs can move: location, log scale, skew, log tails.
_REACH = (1e3, 6.0, 1.5, 1.0)
# How fast each moves. The shape follows slowly, or one bad step would send it to a limit, where it stays.
_PACE = (1.0, 0.25, 0.1, 0.1)


class NumberInputs(nn.Module):
    """Each number with its outliers clipped, and as ramps between its quantiles, to follow sharp changes."""

    slope: Tensor
    offset: Tensor
    limit: Tensor

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        columns = [profile.numeric[name] for name in profile.columns.numeric_features]
        count = min(_MOST_RAMPS, _RAMPS_IN_ALL // max(len(columns), 1))
        levels = np.linspace(0, 1, count + 1 if count > 1 else 1)
        edges = [c.standardise(np.interp(levels, QUANTILE_LEVELS, c.quantiles)) for c in columns]
        at = torch.tensor(np.reshape(edges, (len(columns), len(levels))))
        # Between equal quantiles a ramp is flat.
        slope = torch.where(at.diff() > 1e-6, 1 / at.diff(), 0)
        offset = -slope * (at[:, :-1] + at[:, 1:]) / 2
        limit = torch.full((len(levels) - 1,), 0.5)
        plain = {"slope": (slope, _PLAIN_SLOPE), "offset": (offset, 0.0), "limit": (limit, _PLAIN_LIMIT)}
        for name, (of_ramps, first) in plain.items():
            self.register_buffer(name, pad(of_ramps, (1, 0), value=first).float(), persistent=False)
        self.size = self.slope.numel()

    def forward(self, numbers: Tensor) -> Tensor:
        lines = torch.addcmul(self.offset, numbers.nan_to_num()[:, :, None], self.slope)
        return lines.clamp_(-self.limit, self.limit).flatten(1)


class WarpedNetwork(Network):
    """It starts as the best ridge regression of the best warp, and a perceptron learns what that misses."""

    ridge: Tensor
    intercept: Tensor
    residual: Tensor
    reach: Tensor
    pace: Tensor
    temperature: Tensor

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
        # Set from validation rows; see LikelihoodModule.
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("reach", torch.tensor(_REACH), persistent=False)
        self.register_buffer("pace", torch.tensor(_PACE), persistent=False)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        inputs = self.inputs(numbers)
        hidden = silu(self.first(inputs, numbers, codes))
        for layer in self.layers:
            hidden = silu(layer(self.dropout(hidden)))
        # In bf16 a location would have two digits.
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            outputs = self.reach * (self.head(full_precision(hidden)) * self.pace / self.reach).tanh()
            return torch.column_stack([inputs @ self.ridge + self.intercept, outputs])

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        linear, shift, log_scale, skew, log_tails = encoded.unbind(1)
        place = Standardise(linear + self.residual * shift, self.residual * log_scale.exp())
        tempered = Standardise(torch.zeros_like(self.temperature), self.temperature)
        return Chain(self.warp(), place, SkewAndTails(skew, log_tails.exp()), tempered)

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
        self.warp.start.copy_(candidates[best])
        self.ridge.copy_(directions @ (shrink[penalty, :, 0] * along[:, best]))
        self.intercept.copy_(warped[:, best].mean() - inputs.mean(0) @ self.ridge.double())
        self.residual.copy_(deviations[penalty, best])
        # Where little noise is left, a small change of the warp is a large change of the fit.
        self.warp.pace.copy_((3 * self.residual).clamp(max=1))
