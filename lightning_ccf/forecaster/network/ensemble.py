"""The dial's default base `G`: an ensemble whose members each forecast a mixture."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.distributions.maps import Chain, LogBeyond, Map
from lightning_ccf.forecaster.distributions.mixture import Mixture
from lightning_ccf.forecaster.network.effects import BOUNDS, LOCATION
from lightning_ccf.forecaster.network.hazard import log_chance_of_any
from lightning_ccf.forecaster.network.packed import ENDLESS, PackedNetwork
from lightning_ccf.forecaster.network.ridge import StartsAtRidge
from lightning_ccf.forecaster.network.warp import TargetWarp
from lightning_ccf.forecaster.table.profile import Profile

COMPONENTS = 4
# Relative to the ridge regression's residual: where the components' log scales start, and their limits.
_FIRST_LOG_SCALES, _LOG_SCALE_LIMITS = (-1.2, 0.0), (-7.0, 4.0)
_SHAPE_PACE = 0.5
_LEAST_SHARE = 1e-5
_WIDENED_EXPOSURES = (0.01, 100.0)
# Across a cell narrower than this, in spreads of the target, the warp counts as a straight line.
_NARROW = 0.01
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


class MixtureNetwork(PackedNetwork, StartsAtRidge):
    """The ensemble for a numeric target. It learns what a ridge regression of the warped target misses.

    Each far group of the target has a component that starts on it. Gradients would never take one so far.
    """

    start: Tensor
    pace: Tensor
    far: Tensor
    sides: Tensor
    is_near: Tensor
    adjustment: Tensor

    def __init__(self, profile: Profile, settings: ModelConfig) -> None:
        shape, members = profile.target.shape, settings.members
        assert shape is not None
        self.components = count = COMPONENTS + len(shape.far)
        super().__init__(profile, settings, 3 * count + len(shape.atoms))
        self.atoms = [self.units.standardise(atom) for atom in shape.atoms]
        self.squeeze = LogBeyond(*shape.standard_fences) if shape.far else None
        # The atoms have their own chances, so the warp needs no walls and no room for ties.
        rest = {"values": shape.rest, "floor": None, "ceiling": None, "tied": 0.0}
        self.warp = TargetWarp(profile.target.model_copy(update=rest)).requires_grad_(False)
        others = [
            *(group.share for group in shape.far),
            *(share or _LEAST_SHARE for share in shape.atom_shares),
        ]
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
        sides = [float(atom == shape.bounds[1]) - (atom == shape.bounds[0]) for atom in shape.atoms]
        self.register_buffer("sides", torch.tensor([0.0] * count + sides), persistent=False)
        self.register_buffer("is_near", torch.arange(count) < COMPONENTS, persistent=False)
        # The power of the exposure by which the spread changes.
        self.widening = nn.Parameter(torch.zeros(members, 1)) if self.hazard else None
        self.add_ridge()
        # It is set from validation rows; see MixtureModule.
        self.register_buffer("adjustment", torch.tensor([0.0, 1.0]))

    def start_from(self, numbers: Tensor, codes: Tensor, y: Tensor) -> None:
        if self.hazard:
            sizes = self.hazard.size(self.hazard.events(torch.zeros(()), numbers[:, -1]))
            numbers, y = numbers[:, :-1], self._grown(y, 1 / sizes)
        if self.effects is None:
            return super().start_from(numbers, codes, y)
        regressors = partial(self.effects.regressors, self.inputs(numbers), numbers, codes)
        weights = self.fit_ridge(regressors(), y)
        if self.effects.trend:
            self.effects.trend.find_steps(numbers, regressors(), self.warp().forward(y)[0])
            weights = self.fit_ridge(regressors(), y)
        return self.effects.start_at(weights)

    def _grown(self, y: Tensor, factor: Tensor) -> Tensor:
        """Multiply standardised targets as if they were in their own units. The first atom is 0."""
        return y + (factor - 1) * (y - self.atoms[0]).clamp(min=0)

    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        passed = self.run(numbers, codes)
        inputs, outputs = passed.inputs, self.start + self.pace * passed.outputs
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", enabled=False):
            centres, spreads = (inputs @ self.ridge + self.intercept)[:, None, None], self.residual
        if self.squeeze:
            far, log_slopes = self.warp().forward(self.far[0])
            centres = torch.cat([centres.expand(-1, 1, COMPONENTS), torch.zeros_like(centres) + far], 2)
            spreads = torch.cat([spreads.expand(COMPONENTS), self.far[1] * log_slopes.exp()])
        count = self.components
        shifts, log_scales, logits = outputs.split([count, count, count + len(self.atoms)], 2)
        log_scales = log_scales.clamp(*_LOG_SCALE_LIMITS) + spreads.log()
        log_factors: Tensor | float = 0.0
        if passed.effects is not None:
            # Whole components move, and chance flows from one bound toward the other, so all quantiles agree.
            shifts = shifts + passed.effects[:, :, LOCATION, None] * self.is_near
            logits = logits + passed.effects[:, :, BOUNDS, None] * self.sides
            # The floor is shared as the components are, or it would change their mix along with the effect.
            mix = logits[:, :, :COMPONENTS].log_softmax(2) + math.log(COMPONENTS)
            log_factors = torch.cat([mix, torch.zeros_like(logits[:, :, COMPONENTS:])], 2)
        locations = centres + spreads * shifts
        if self.hazard:
            return self._exposed(locations, log_scales, logits, passed.exposure)
        return torch.cat([locations, log_scales, self.kept(logits.log_softmax(2), log_factors)], 2)

    def _exposed(self, locations: Tensor, log_scales: Tensor, logits: Tensor, exposure: Tensor) -> Tensor:
        """A target is 0 if no event came. Otherwise it grows with the events that are then expected."""
        assert self.hazard is not None and self.widening is not None
        count, warp = self.components, self.warp()
        events = self.hazard.events(self.start[:, 3 * count, None] - logits[:, :, count, None], exposure)
        others = torch.cat([logits[:, :, :count], logits[:, :, count + 1 :]], 2).log_softmax(2)
        others = others + log_chance_of_any(events)
        grown = warp.forward(self._grown(warp.inverse(locations), self.hazard.size(events)))[0]
        log_scales = log_scales + self.widening * exposure.clamp(*_WIDENED_EXPOSURES).log()
        chances = [others[:, :, :count], -events, others[:, :, count:]]
        return torch.cat([torch.where(self.is_near, grown, locations), log_scales, *chances], 2)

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
        length = (width * log_slope.exp() if width < _NARROW else high - low) + ENDLESS * side.abs()
        low, high = low - ENDLESS * (side < 0), high + ENDLESS * (side > 0)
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
            parts = torch.cat([parts, members.log_chances.where(own, -ENDLESS)], 2)
        return parts.logsumexp(2)
