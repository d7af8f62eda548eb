"""The dial's default base `G`: a few networks, trained side by side, each of which forecasts a mixture."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, silu

from lightning_ccf.forecaster.distributions.maps import Chain, LogBeyond, Map, chance_above
from lightning_ccf.forecaster.distributions.mixture import Mixture
from lightning_ccf.forecaster.network.base import FirstLayer, Network, full_precision
from lightning_ccf.forecaster.network.numbers import NumberEmbedding, NumberInputs
from lightning_ccf.forecaster.network.ridge import StartsAtRidge
from lightning_ccf.forecaster.network.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import Profile

COMPONENTS = 4
# Relative to the ridge regression's residual: where the components' log scales start, and their limits.
_FIRST_LOG_SCALES, _LOG_SCALE_LIMITS = (-1.2, 0.0), (-7.0, 4.0)
_SHAPE_PACE = 0.5
_LEAST_SHARE = 1e-5
# Across a cell narrower than this, in spreads of the target, the warp counts as a straight line.
_NARROW = 0.01
_ENDLESS = 1e4
# A logistic distribution's scale over its deviation.
_LOGISTIC_SCALE = math.sqrt(3) / math.pi


class Members(NamedTuple):
    """Each member's forecast: `[rows, members, components]`, and `[rows, members, atoms]` for the chances.

    The components after the first `COMPONENTS` are those of the target's far groups.
    """

    locations: Tensor
    log_scales: Tensor
    log_weights: Tensor
    log_chances: Tensor

    def adjusted(self, adjustment: Tensor) -> "Members":
        """Apply an `adjustment`: a change of the log scales, and a power of the components' weights.

        Widening applies to all but the far components. Narrowing spares the light ones, which hold the tails.
        """
        log_spread, power = adjustment.unbind()
        near, far = self.log_weights[:, :, :COMPONENTS], self.log_weights[:, :, COMPONENTS:]
        leading = (near - near.amax(2, keepdim=True)).exp()
        change = log_spread.clamp(min=0) + log_spread.clamp(max=0) * leading
        near = (power * near).log_softmax(2) + near.logsumexp(2, keepdim=True)
        return self._replace(
            log_scales=self.log_scales + torch.cat([change, torch.zeros_like(far)], 2),
            log_weights=torch.cat([near, far], 2),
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
    """The base of both ensembles: members side by side, which share only the embedding of the numbers."""

    least_logs: Tensor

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

    def keep_chances(self, least: list[float]) -> None:
        """Set the least chance that each outcome has in any row."""
        self.least_in_all = sum(least)
        self.register_buffer("least_logs", torch.tensor(least).log().clamp(min=-_ENDLESS), persistent=False)

    def beyond_least(self, chances: Tensor) -> Tensor:
        """Invert `kept`, up to a factor: find the chances that it would turn into these."""
        return (chances - self.least_logs.exp()).maximum(chances / 10)

    def kept(self, log_chances: Tensor) -> Tensor:
        if not self.least_in_all:
            return log_chances
        return torch.logaddexp(log_chances + math.log1p(-self.least_in_all), self.least_logs)

    def outputs(self, inputs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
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


class OutcomeNetwork(PackedNetwork):
    """The ensemble for a target of yes or no. Its chance of yes is the mean of the members' chances."""

    base_odds: Tensor

    def __init__(self, profile: Profile, members: int, width: int, depth: int, dropout: float) -> None:
        super().__init__(profile, members, width, depth, dropout, outputs=1)
        self.border = self.units.standardise(sum(profile.target.values.levels) / 2)
        self.register_buffer("base_odds", torch.zeros(()))
        target = profile.target
        assert target.shape is not None
        least = target.shape.least_chance(1 - target.tied)
        self.keep_chances([least, 0.0] if target.values.median < target.values.levels[1] else [0.0, least])

    def start_at_base_rate(self, y: Tensor, weight: Tensor) -> None:
        rates = (torch.stack([weight[y > self.border].sum(), weight[y < self.border].sum()]) + 0.5) / (
            weight.sum() + 1
        )
        yes, no = self.beyond_least(rates).log()
        self.base_odds.copy_(yes - no)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Each member's log odds of yes."""
        odds = self.base_odds + self.outputs(self.inputs(numbers), numbers, codes)
        if not self.least_in_all:
            return odds[:, :, 0]
        yes, no = self.kept(logsigmoid(torch.cat([odds, -odds], 2))).unbind(2)
        return yes - no

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        return chance_above(self.border, encoded.sigmoid().mean(1))

    def log_likelihoods(self, encoded: Tensor, y: Tensor) -> Tensor:
        """The log of each member's chance of the outcome `y`, as `[rows, members]`."""
        return logsigmoid(torch.where((y > self.border)[:, None], encoded, -encoded))


class MixtureNetwork(PackedNetwork, StartsAtRidge):
    """The ensemble for a numeric target. It learns what a ridge regression of the warped target misses.

    Each far group of the target has a component that starts on it. Gradients would never take one so far.
    """

    start: Tensor
    pace: Tensor
    far: Tensor
    adjustment: Tensor

    def __init__(self, profile: Profile, members: int, width: int, depth: int, dropout: float) -> None:
        shape = profile.target.shape
        assert shape is not None
        self.components = count = COMPONENTS + len(shape.far)
        super().__init__(profile, members, width, depth, dropout, 3 * count + len(shape.atoms))
        self.atoms = [self.units.standardise(atom) for atom in shape.atoms]
        self.squeeze = LogBeyond(*shape.standard_fences) if shape.far else None
        # The atoms have their own chances, so the warp needs no walls and no room for ties.
        rest = {"values": shape.rest, "floor": None, "ceiling": None, "tied": 0.0}
        self.warp = TargetWarp(profile.target.model_copy(update=rest)).requires_grad_(False)
        others = [*(group.share for group in shape.far), *shape.atom_shares]
        near = max(1 - sum(others), _LEAST_SHARE)
        shares = torch.tensor([near / COMPONENTS] * COMPONENTS + others)
        self.keep_chances(
            [shape.least_chance(near) / COMPONENTS] * COMPONENTS + [*map(shape.least_chance, others)]
        )
        logits = self.beyond_least(shares).log()
        on_far = torch.zeros(len(shape.far))
        first = torch.cat([on_far, torch.linspace(*_FIRST_LOG_SCALES, COMPONENTS), on_far, logits])
        self.register_buffer(
            "start", torch.cat([0.3 * torch.randn(members, COMPONENTS), first.expand(members, -1)], 1)
        )
        pace = torch.cat([torch.ones(count), torch.full((len(first) - len(on_far),), _SHAPE_PACE)])
        self.register_buffer("pace", pace, persistent=False)
        far = torch.tensor([(group.centre, group.deviation * _LOGISTIC_SCALE) for group in shape.far])
        self.register_buffer("far", far.view(-1, 2).T, persistent=False)
        self.add_ridge()
        # It is set from validation rows; see MixtureModule.
        self.register_buffer("adjustment", torch.tensor([0.0, 1.0]))

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        inputs = self.inputs(numbers)
        outputs = self.start + self.pace * self.outputs(inputs, numbers, codes)
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", enabled=False):
            centres, spreads = (inputs @ self.ridge + self.intercept)[:, None, None], self.residual
        if self.squeeze:
            far, log_slopes = self.warp().forward(self.far[0])
            centres = torch.cat([centres.expand(-1, 1, COMPONENTS), torch.zeros_like(centres) + far], 2)
            spreads = torch.cat([spreads.expand(COMPONENTS), self.far[1] * log_slopes.exp()])
        count = self.components
        shifts, log_scales, logits = outputs.split([count, count, count + len(self.atoms)], 2)
        log_scales = log_scales.clamp(*_LOG_SCALE_LIMITS) + spreads.log()
        return torch.cat([centres + spreads * shifts, log_scales, self.kept(logits.log_softmax(2))], 2)

    def members_of(self, encoded: Tensor) -> Members:
        return Members(*encoded.split([*[self.components] * 3, len(self.atoms)], 2))

    def distribution(self, encoded: Tensor, r: Tensor | None = None) -> Map:
        members, share = self.members_of(encoded).adjusted(self.adjustment), math.log(self.members)
        mixture = Mixture(
            self.warp(),
            members.log_weights.flatten(1) - share,
            members.locations.flatten(1),
            members.log_scales.flatten(1).exp(),
            encoded.new_tensor(self.atoms),
            members.log_chances.logsumexp(1) - share,
        )
        return Chain(self.squeeze, mixture) if self.squeeze else mixture

    def log_likelihoods(
        self, members: Members, y: Tensor, width: float, side: Tensor, atom: Tensor
    ) -> Tensor:
        """The log of each member's chance of the cell of this `width` around `y`, as `[rows, members]`.

        `side` is -1 or 1 where the cell goes on for ever, since `y` is a bound. `atom` counts from 1.
        Beyond the fences, `y` comes squeezed.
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
