"""The dial's network in 0.1.0: a warp of the target, then each row's own location, scale, skew and tails."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lightning_ccf.forecaster.distributions.maps import Chain, Map, Standardise
from lightning_ccf.forecaster.network.base import FirstLayer, full_precision
from lightning_ccf.forecaster.network.numbers import NumberInputs
from lightning_ccf.forecaster.network.ridge import StartsAtRidge
from lightning_ccf.forecaster.network.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import Profile

# How far each of the head's outputs can move: location, log scale, skew, log tails.
_REACH = (1e3, 6.0, 1.5, 1.0)
# How fast each moves. The shape follows slowly, or one bad step would send it to a limit, where it stays.
_PACE = (1.0, 0.25, 0.1, 0.1)


@dataclass(frozen=True)
class SkewAndTails:
    """The sinh-arcsinh map (Jones and Pewsey 2009), moved to pass through 0 with slope 1.

    So skew and tails change neither the median nor the density there. `tails` below 1 makes them heavy.
    """

    skew: Tensor
    tails: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        stretch = self.skew.cosh()
        angle = torch.asinh(x * stretch / self.tails + self.skew.sinh())
        bent = self.tails * (angle - self.skew)
        return bent.sinh(), (bent.cosh() * stretch / angle.cosh()).log()

    def inverse(self, z: Tensor) -> Tensor:
        angle = z.asinh() / self.tails + self.skew
        return (angle.sinh() - self.skew.sinh()) * self.tails / self.skew.cosh()


class WarpedNetwork(StartsAtRidge):
    """It starts as the best ridge regression of the best warp, and a perceptron learns what that misses."""

    reach: Tensor
    pace: Tensor
    temperature: Tensor

    def __init__(self, profile: Profile, width: int, depth: int, dropout: float) -> None:
        super().__init__(profile)
        self.warp = TargetWarp(profile.target)
        self.inputs = NumberInputs(profile)
        self.first = FirstLayer(profile, self.inputs.size, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, len(_REACH))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.add_ridge()
        # Set from validation rows; see WarpedModule.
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
    def start_from(self, numbers: Tensor, codes: Tensor, y: Tensor) -> None:
        super().start_from(numbers, codes, y)
        # Where little noise is left, a small change of the warp is a large change of the fit.
        self.warp.pace.copy_((3 * self.residual).clamp(max=1))
