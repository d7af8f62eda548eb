"""What the ensembles share: a few networks that are packed into one, and train side by side."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.network.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.network.effects import DirectEffects
from lightning_ccf.forecaster.network.hazard import Hazard
from lightning_ccf.forecaster.network.numbers import NumberEmbedding, NumberInputs
from lightning_ccf.forecaster.table.groups import monotone_signs
from lightning_ccf.forecaster.table.profile import Profile

ENDLESS = 1e4


class Passed(NamedTuple):
    """The layers' `inputs`; and their `outputs` and any direct `effects`, both `[rows, members, ...]`.

    `exposure` is `[rows, 1, 1]`, and means something only to a network with a hazard.
    """

    inputs: Tensor
    outputs: Tensor
    effects: Tensor | None
    exposure: Tensor


class PackedLinear(nn.Module):
    """A linear layer for each member: `[members, rows, inputs]` to `[members, rows, outputs]`."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, hidden, self.weight)


class PackedNetwork(Network):
    """The base of the ensembles: members side by side, which share only the embedding of the numbers."""

    least_logs: Tensor

    def __init__(self, profile: Profile, settings: ModelConfig, outputs: int) -> None:
        super().__init__(profile)
        assert profile.target.shape is not None
        self.units = profile.target.shape.rest
        members, width = settings.members, settings.width
        self.members, self.width, self.dropout = members, width, settings.dropout
        self.inputs = NumberInputs(profile, by_knots=True)
        self.embedding = NumberEmbedding(self.inputs)
        self.first = FirstLayer(profile, self.embedding.size, members * width)
        self.layers = nn.ModuleList(PackedLinear(members, width, width) for _ in range(settings.depth - 1))
        signs = monotone_signs(profile.columns, settings)
        has_effects = signs or profile.trend_column
        self.effects = DirectEffects(profile, signs, self.inputs, members) if has_effects else None
        self.head = PackedLinear(
            members, width, outputs + (self.effects.size if self.effects else 0), gain=0.0
        )
        self.hazard = Hazard.of(profile) if profile.exposures else None

    def keep_chances(self, least: list[float]) -> None:
        """Set the least chance that each outcome has in any row."""
        self.least_in_all = sum(least)
        self.register_buffer("least_logs", torch.tensor(least).log().clamp(min=-ENDLESS), persistent=False)

    def beyond_least(self, chances: Tensor) -> Tensor:
        """Invert `kept`, up to a factor: find the chances that it would turn into these."""
        return (chances - self.least_logs.exp()).maximum(chances / 10)

    def kept(self, log_chances: Tensor, log_factors: Tensor | float = 0.0) -> Tensor:
        if not self.least_in_all:
            return log_chances
        return torch.logaddexp(log_chances + math.log1p(-self.least_in_all), self.least_logs + log_factors)

    def run(self, numbers: Tensor, codes: Tensor) -> Passed:
        exposure = numbers[:, -1:, None]
        numbers = numbers[:, :-1] if self.hazard else numbers
        if self.effects is None:
            inputs = self.inputs(numbers)
            return Passed(inputs, self._outputs(inputs, numbers, codes), None, exposure)
        every = self.inputs(numbers)
        inputs, size = self.effects.for_layers(every, numbers), self.effects.size
        outputs = self._outputs(inputs, numbers, codes)
        return Passed(
            inputs,
            outputs[:, :, :-size],
            self.effects(every, numbers, codes, outputs[:, :, -size:]),
            exposure,
        )

    def _outputs(self, inputs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        """Run the members. Their outputs `[rows, members, outputs]` are all 0 before training."""
        hidden = silu(self.first(self.embedding(inputs), numbers, codes))
        hidden = hidden.unflatten(1, (self.members, self.width)).transpose(0, 1)
        for layer in self.layers:
            if self.training and self.dropout:
                # The members' units have nothing in common, so one mask serves them all.
                hidden = hidden * ((torch.rand_like(hidden[:1]) >= self.dropout) / (1 - self.dropout))
            hidden = silu(layer(hidden))
        # In bf16 a location would have two digits.
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            return self.head(full_precision(hidden)).transpose(0, 1)
