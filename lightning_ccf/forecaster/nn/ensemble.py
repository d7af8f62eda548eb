"""The dial's default base `G`: a few networks, trained side by side, each of which forecasts a mixture."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, silu

from lightning_ccf.forecaster.distributions.maps import Map, chance_above
from lightning_ccf.forecaster.distributions.mixture import Mixture
from lightning_ccf.forecaster.nn.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.nn.numbers import NumberEmbedding, NumberInputs
from lightning_ccf.forecaster.nn.ridge import StartsAtRidge
from lightning_ccf.forecaster.nn.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import Profile

COMPONENTS = 4
# Relative to the ridge regression's residual: where the components' log scales start, and their limits.
_FIRST_LOG_SCALES, _LOG_SCALE_LIMITS = (-1.2, 0.0), (-7.0, 4.0)
_SHAPE_PACE = 0.5
# Across a cell narrower than this, in spreads of the target, the warp counts as a straight line.
_NARROW = 0.01
_ENDLESS = 1e4


class Members(NamedTuple):
    """Each member's forecast: `[rows, members, components]`, and `[rows, members, atoms]` for the chances."""

    locations: Tensor
    log_scales: Tensor
    log_weights: Tensor
    log_chances: Tensor

    def adjusted(self, adjustment: Tensor) -> "Members":
        """`adjustment` is a change of the log scales, and a power of the components' weights.

        Widening applies to all components. Narrowing spares the light ones, which hold the tails.
        """
        log_spread, power = adjustment.unbind()
        leading = (self.log_weights - self.log_weights.amax(2, keepdim=True)).exp()
        return self._replace(
            log_scales=self.log_scales + log_spread.clamp(min=0) + log_spread.clamp(max=0) * leading,
            log_weights=(power * self.log_weights).log_softmax(2)
            + self.log_weights.logsumexp(2, keepdim=True),
        )


class PackedLinear(nn.Module):
    """A linear layer for each member: `[members, rows, inputs]` to `[members, rows, outputs]`."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, hidden, self.weight)


class PackedNetwork(Network):
    """What the two ensembles share. The members have only the embedding of the numbers in common."""

    def __init__(
        self, profile: Profile, members: int, width: int, depth: int, dropout: float, outputs: int
    ) -> None:
        super().__init__(profile)
        assert profile.target.shape is not None
        self.units = profile.target.shape.rest
        self.members, self.width, self.dropout = members, width, dropout
        self.inputs = NumberInputs(profile, by_knots=True)
        self.embedding = NumberEmbedding(self.inputs)
        self.first = FirstLayer(profile, self.embedding.size, members * width)
        self.layers = nn.ModuleList(PackedLinear(members, width, width) for _ in range(depth - 1))
        self.head = PackedLinear(members, width, outputs, gain=0.0)

    def outputs(self, inputs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        """`[rows, members, outputs]`, all 0 before training."""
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


class OutcomeNetwork(PackedNetwork):
    """For a target of yes or no. The forecast chance of yes is the mean of the members' chances."""

    base_odds: Tensor

    def __init__(self, profile: Profile, members: int, width: int, depth: int, dropout: float) -> None:
        super().__init__(profile, members, width, depth, dropout, outputs=1)
        self.border = self.units.standardise(sum(profile.target.values.levels) / 2)
        self.register_buffer("base_odds", torch.zeros(()))

    def start_from(self, numbers: Tensor, y: Tensor) -> None:
        self.base_odds.copy_((((y > self.border).sum() + 0.5) / (len(y) + 1)).logit())

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Each member's log odds of yes."""
        return self.base_odds + self.outputs(self.inputs(numbers), numbers, codes)[:, :, 0]

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        return chance_above(self.border, encoded.sigmoid().mean(1))

    def log_likelihoods(self, encoded: Tensor, y: Tensor) -> Tensor:
        """`[rows, members]`."""
        return logsigmoid(torch.where((y > self.border)[:, None], encoded, -encoded))


class MixtureNetwork(PackedNetwork, StartsAtRidge):
    """It starts as the best ridge regression of the best warp of the target, and learns what that misses."""

    start: Tensor
    pace: Tensor
    adjustment: Tensor

    def __init__(self, profile: Profile, members: int, width: int, depth: int, dropout: float) -> None:
        shape = profile.target.shape
        assert shape is not None
        super().__init__(profile, members, width, depth, dropout, 3 * COMPONENTS + len(shape.atoms))
        self.atoms = [self.units.standardise(atom) for atom in shape.atoms]
        # The atoms have their own chances, so the warp needs no walls and no room for ties.
        rest = {"values": shape.rest, "floor": None, "ceiling": None, "tied": 0.0}
        self.warp = TargetWarp(profile.target.model_copy(update=rest)).requires_grad_(False)
        shares = torch.tensor(
            [max(1 - sum(shape.atom_shares), 1e-3) / COMPONENTS] * COMPONENTS + [*shape.atom_shares]
        )
        first = torch.cat([torch.linspace(*_FIRST_LOG_SCALES, COMPONENTS), shares.log()])
        self.register_buffer(
            "start", torch.cat([0.3 * torch.randn(members, COMPONENTS), first.expand(members, -1)], 1)
        )
        pace = torch.cat([torch.ones(COMPONENTS), torch.full_like(first, _SHAPE_PACE)])
        self.register_buffer("pace", pace, persistent=False)
        self.add_ridge()
        # It is set from validation rows; see MixtureModule.
        self.register_buffer("adjustment", torch.tensor([0.0, 1.0]))

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        inputs = self.inputs(numbers)
        outputs = self.start + self.pace * self.outputs(inputs, numbers, codes)
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", enabled=False):
            linear = (inputs @ self.ridge + self.intercept)[:, None, None]
        shifts, log_scales, logits = outputs.split([COMPONENTS, COMPONENTS, COMPONENTS + len(self.atoms)], 2)
        log_scales = log_scales.clamp(*_LOG_SCALE_LIMITS) + self.residual.log()
        return torch.cat([linear + self.residual * shifts, log_scales, logits.log_softmax(2)], 2)

    def members_of(self, encoded: Tensor) -> Members:
        return Members(*encoded.split([COMPONENTS, COMPONENTS, COMPONENTS, len(self.atoms)], 2))

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        members, share = self.members_of(encoded).adjusted(self.adjustment), math.log(self.members)
        return Mixture(
            self.warp(),
            members.log_weights.flatten(1) - share,
            members.locations.flatten(1),
            members.log_scales.flatten(1).exp(),
            encoded.new_tensor(self.atoms),
            members.log_chances.logsumexp(1) - share,
        )

    def log_likelihoods(
        self, members: Members, y: Tensor, width: float, side: Tensor, atom: Tensor
    ) -> Tensor:
        """`[rows, members]`: the log of each member's chance of the cell of this `width` around `y`.

        `side` is -1 or 1 where the cell goes on for ever, since `y` is a bound. `atom` counts from 1.
        """
        (low, high), (log_slope, _) = self.warp().forward(torch.stack([y - width / 2, y + width / 2]))
        # In float32, the difference of two near numbers has few digits.
        length = (width * log_slope.exp() if width < _NARROW else high - low) + _ENDLESS * side.abs()
        low, high = low - _ENDLESS * (side < 0), high + _ENDLESS * (side > 0)
        rates = (-members.log_scales).exp()
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b))
        masses = (
            logsigmoid((high[:, None, None] - members.locations) * rates)
            + logsigmoid((members.locations - low[:, None, None]) * rates)
            + (-(-length[:, None, None] * rates).expm1()).clamp(min=1e-30).log()
        )
        parts = members.log_weights + masses
        if self.atoms:
            own = atom[:, None, None] == torch.arange(1, len(self.atoms) + 1, device=atom.device)
            parts = torch.cat([parts, members.log_chances.where(own, -_ENDLESS)], 2)
        return parts.logsumexp(2)
