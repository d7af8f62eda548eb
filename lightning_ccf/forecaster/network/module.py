"""The forecasters as LightningModules."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor

from lightning_ccf.core.averaging import WeightAverage
from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.module import TaskModule, Term
from lightning_ccf.core.task import Batch
from lightning_ccf.forecaster.distributions.support import Grid, Support, support_of
from lightning_ccf.forecaster.metrics.sharpness import MeanScores
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.network.ensemble import Members, MixtureNetwork
from lightning_ccf.forecaster.network.events import EventNetwork
from lightning_ccf.forecaster.network.losses import paic_losses, softened
from lightning_ccf.forecaster.table.profile import Target

_VALIDATION_DRAWS = 4
# The average leans on about the last tenth of the steps so far, and never on more than this many.
_LONGEST_MEMORY = 2000
# See `Members.adjusted`. A network learns which of its training rows are outliers, and so gives new rows too
# small a chance to be one. Its weights are evened out unless the validation rows object by `_DOUBT` nats.
_ADJUSTMENTS = list(product((-1.0, -0.65, -0.35, -0.15, 0.0, 0.2, 0.5, 0.9), (1.0, 0.8)))
_DOUBT = 4.0
# In nats a row. A large table's loss goes on falling by less than this for many epochs.
_LEAST_GAIN = 0.0005
# The width of an unrounded target's cell, in its spreads. Its chance over its width is the density.
_THIN_CELL = 1e-5


class ForecasterModule(TaskModule):
    """The forecasters' base module. Batches hold a standardised `y`, but NLL is logged in target units."""

    model: Network

    def __init__(
        self, model: Network, train: TrainConfig, target: Target, weights: Mapping[str, float]
    ) -> None:
        super().__init__(model, train)
        self.weights = dict(weights)
        self.step = target.step / model.units.scale if target.step else None
        self.support = Support()
        if target.discrete and self.step:
            low, high = map(model.units.standardise, support_of(target, with_atoms=False).bounds)
            self.support = Grid(0.0, self.step, bounds=(low, high))
        self.log_scale = 0.0 if self.support.has_masses else math.log(model.units.scale)
        self.validation_means = MeanScores(list(weights))

    @abstractmethod
    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each row's losses by name, each `[rows]`."""

    @abstractmethod
    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each row's validation losses by name, each `[rows]` or several such one after another."""

    def terms(self, batch: Batch) -> Mapping[str, Term]:
        losses, weight = self.training_losses(batch), batch["weight"]
        rows = weight.sum()
        totals = {name: (weight * loss).sum() for name, loss in losses.items()}
        totals["nll"] = totals["nll"] + rows * self.log_scale
        return {name: Term(total, rows, self.weights[name]) for name, total in totals.items()}

    def rows_ahead(self, batch: Batch) -> Mapping[str, float]:
        return dict.fromkeys(self.weights, float(batch["weight"].sum()))

    def update_validation(self, batch: Batch) -> None:
        losses, weight = self.validation_losses(batch), batch["weight"]
        self.validation_means.update(losses, weight.repeat(len(next(iter(losses.values()))) // len(weight)))

    def finish_validation(self) -> dict[str, float]:
        with self.validation_means.sync_context():
            rows = float(self.validation_means.rows)
        means = self.validation_means.compute()
        self.validation_means.reset()
        return self.scores_from(means, rows)

    def scores_from(self, means: dict[str, float], rows: float) -> dict[str, float]:
        means["nll"] += self.log_scale
        return {"loss": sum(self.weights[name] * mean for name, mean in means.items()), **means}


class PaicModule(ForecasterModule):
    def __init__(self, model: Network, train: TrainConfig, target: Target, alpha: float) -> None:
        super().__init__(model, train, target, {"paic": 1 - alpha, "nll": alpha})

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution = self.model(batch["numbers"], batch["codes"], batch["r"])
        return paic_losses(distribution, batch["y"], batch["r"], self.support, batch["tie"])

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        # With one draw a row, a small validation set would pick its epoch by the luck of the draws.
        r = torch.cat([(batch["r"] + stratum) / _VALIDATION_DRAWS for stratum in range(_VALIDATION_DRAWS)])
        encoded = self.model.encode(batch["numbers"], batch["codes"]).repeat(_VALIDATION_DRAWS, 1)
        y, tie = batch["y"].repeat(_VALIDATION_DRAWS), batch["tie"].repeat(_VALIDATION_DRAWS)
        return paic_losses(self.model.distribution(encoded, r), y, r, self.support, tie)


class LikelihoodModule(ForecasterModule):
    """Trains a base for the dial, and keeps an average of its weights, which settles with no schedule."""

    def __init__(self, model: Network, train: TrainConfig, target: Target, validated: Sequence[str]) -> None:
        super().__init__(model, train, target, {"nll": 1.0})
        self.average = WeightAverage(model, share=_recent_tenth, kept_buffers=["temperature", "adjustment"])
        self.validation_means = MeanScores(validated)
        # Rows on the commonest target add little to the loss, and so little to any gain.
        self.least_gain = _LEAST_GAIN * min(2 * (1 - target.tied), 1)
        self.register_state_dict_post_hook(_to_stored_names)
        self.register_load_state_dict_pre_hook(_from_stored_names)

    @property
    def saved_model(self) -> Network:
        return self.average.model.eval()

    @property
    def adjusts_spread(self) -> bool:
        """Whether this validation may set the spread. `Trainer.validate` and the sanity check may not.

        A network grows surer of its training rows than it should be of others. Without the adjustment,
        training would stop as soon as that sets in, while the locations are still improving.
        """
        return self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking

    def last_progress(self, curve: Sequence[Mapping[str, float]], best: int) -> int:
        """The last epoch that gained `least_gain` on the one that made progress before it."""
        losses, last = [row["validation/loss"] for row in curve], 0
        for epoch, loss in enumerate(losses):
            last = epoch if loss < losses[last] - self.least_gain else last
        return last + 1

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # Before the step and not after it, so that no checkpoint can fall between the two.
        self.average.before_step(self.model)
        self.average.catch_up(self.model)


class MixtureModule(LikelihoodModule):
    """Trains each member on its own NLL, and validates their mean forecast under several adjustments."""

    model: MixtureNetwork
    saved_model: MixtureNetwork
    adjustments: Tensor

    def __init__(self, model: MixtureNetwork, train: TrainConfig, target: Target) -> None:
        super().__init__(model, train, target, [*map(str, _ADJUSTMENTS), "kept"])
        self.width = self.step or _THIN_CELL
        self.rounded = bool(self.step)
        self.log_scale = -math.log(self.width) if target.discrete else math.log(model.units.scale)
        self.register_buffer("adjustments", torch.tensor(_ADJUSTMENTS), persistent=False)

    def _nll(self, members: Members, batch: Batch, pooled: bool) -> Tensor:
        logs = self.model.log_likelihoods(members, batch["y"], self.width, batch["side"], batch["atom"])
        if pooled:
            logs = logs.logsumexp(1, keepdim=True) - math.log(self.model.members)
        nll = softened(math.log(self.width) - logs).mean(1)
        if self.rounded:
            return nll
        # An unrounded atom or bound counts as a chance, and not as a density.
        has_mass = (batch["atom"] > 0) | (batch["side"] != 0)
        return nll - has_mass * (math.log(self.width) + self.log_scale)

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        members = self.model.members_of(self.model.encode(batch["numbers"], batch["codes"]))
        return {"nll": self._nll(members, batch, pooled=False)}

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.saved_model
        members = network.members_of(network.encode(batch["numbers"], batch["codes"]))
        tried = zip(self.validation_means.names, [*self.adjustments, network.adjustment], strict=True)
        return {name: self._nll(members.adjusted(each), batch, pooled=True) for name, each in tried}

    def scores_from(self, means: dict[str, float], rows: float) -> dict[str, float]:
        if not self.adjusts_spread:
            return {"loss": means["kept"] + self.log_scale}
        best = min(_ADJUSTMENTS, key=lambda each: means[str(each)] + (each[1] == 1) * _DOUBT / max(rows, 1))
        self.saved_model.adjustment.copy_(self.adjustments[_ADJUSTMENTS.index(best)])
        return {"loss": means[str(best)] + self.log_scale}


class OutcomeModule(LikelihoodModule):
    """Trains the ensemble for yes or no, or for a count, whose NLL is of a chance."""

    model: EventNetwork
    saved_model: EventNetwork

    def __init__(self, model: EventNetwork, train: TrainConfig, target: Target) -> None:
        super().__init__(model, train, target, ["nll"])

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        encoded = self.model.encode(batch["numbers"], batch["codes"])
        return {"nll": -self.model.log_likelihoods(encoded, batch["y"]).mean(1)}

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.saved_model
        logs = network.log_likelihoods(network.encode(batch["numbers"], batch["codes"]), batch["y"])
        return {"nll": math.log(network.members) - logs.logsumexp(1)}

    def scores_from(self, means: dict[str, float], rows: float) -> dict[str, float]:
        return {"loss": means["nll"]}


def _recent_tenth(folded_at: int, steps: int) -> float:
    return max(10 / (9 + steps), 1 / _LONGEST_MEMORY)


def _renamed(state: dict[str, Any], old: str, new: str) -> None:
    for name in [name for name in state if name.startswith(old)]:
        state[new + name.removeprefix(old)] = state.pop(name)


def _to_stored_names(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Rename the state for a checkpoint: trained weights are `learner`, and their average is `model`."""
    _renamed(state, f"{prefix}model.", f"{prefix}learner.")
    _renamed(state, f"{prefix}average.model.", f"{prefix}model.")
    state[f"{prefix}steps_taken"] = state.pop(f"{prefix}average._extra_state")[0].float()


def _from_stored_names(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state[f"{prefix}average._extra_state"] = state.pop(f"{prefix}steps_taken").long().expand(2)
    _renamed(state, f"{prefix}model.", f"{prefix}average.model.")
    _renamed(state, f"{prefix}learner.", f"{prefix}model.")
