"""The forecasters as LightningModules."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor

from lightning_ccf.core.averaging import WeightAverage
from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.module import TaskModule, Term
from lightning_ccf.core.task import Batch
from lightning_ccf.forecaster.distributions.likelihood import Grid, pit_and_nll, pit_score
from lightning_ccf.forecaster.losses import jittered, paic_losses, softened
from lightning_ccf.forecaster.metrics.sharpness import MeanScores
from lightning_ccf.forecaster.nn.base import Network
from lightning_ccf.forecaster.table.profile import Target

_VALIDATION_DRAWS = 4
_OUTLIER_SQUARE = 22.0
# The average leans on about the last tenth of the steps so far, and never on more than this many.
_LONGEST_MEMORY = 2000


class ForecasterModule(TaskModule):
    """Batches hold the standardised target `y`. NLL is logged in the target's own units."""

    model: Network

    def __init__(
        self, model: Network, train: TrainConfig, target: Target, weights: Mapping[str, float]
    ) -> None:
        super().__init__(model, train)
        self.weights = dict(weights)
        self.step = target.step / target.values.scale if target.step else None
        self.grid = Grid(0.0, self.step) if target.discrete and self.step else None
        self.log_scale = 0.0 if self.grid else math.log(target.values.scale)
        self.validation_means = MeanScores(list(weights))

    @abstractmethod
    def training_losses(self, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def validation_losses(self, batch: Batch) -> dict[str, Tensor]: ...

    def terms(self, batch: Batch) -> Mapping[str, Term]:
        losses = self.training_losses(batch)
        rows = len(batch["y"])
        totals = {name: loss.sum() for name, loss in losses.items()}
        totals["nll"] = totals["nll"] + rows * self.log_scale
        return {name: Term(total, rows, self.weights[name]) for name, total in totals.items()}

    def update_validation(self, batch: Batch) -> None:
        self.validation_means.update(self.validation_losses(batch))

    def finish_validation(self) -> dict[str, float]:
        means = self.validation_means.compute()
        self.validation_means.reset()
        means["nll"] += self.log_scale
        return {"loss": sum(self.weights[name] * mean for name, mean in means.items()), **means}


class PaicModule(ForecasterModule):
    def __init__(self, model: Network, train: TrainConfig, target: Target, alpha: float) -> None:
        super().__init__(model, train, target, {"paic": 1 - alpha, "nll": alpha})

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution = self.model(batch["numbers"], batch["codes"], batch["r"])
        return paic_losses(distribution, batch["y"], batch["r"], self.grid, batch["tie"])

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        # With one draw a row, a small validation set would pick its epoch by the luck of the draws.
        r = torch.cat([(batch["r"] + stratum) / _VALIDATION_DRAWS for stratum in range(_VALIDATION_DRAWS)])
        encoded = self.model.encode(batch["numbers"], batch["codes"]).repeat(_VALIDATION_DRAWS, 1)
        y, tie = batch["y"].repeat(_VALIDATION_DRAWS), batch["tie"].repeat(_VALIDATION_DRAWS)
        return paic_losses(self.model.distribution(encoded, r), y, r, self.grid, tie)


class LikelihoodModule(ForecasterModule):
    """Trains the dial's base. A running average of the weights is kept, which settles with no schedule."""

    def __init__(self, model: Network, train: TrainConfig, target: Target) -> None:
        super().__init__(model, train, target, {"nll": 1.0})
        self.average = WeightAverage(model, share=_recent_tenth, kept_buffers=["temperature"])
        self.validation_means = MeanScores(["nll", "square"])
        self.register_state_dict_post_hook(_to_stored_names)
        self.register_load_state_dict_pre_hook(_from_stored_names)

    @property
    def saved_model(self) -> Network:
        return self.average.model

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        y = batch["y"] if self.grid else jittered(batch["y"], self.step, batch["tie"])
        distribution = self.model(batch["numbers"], batch["codes"], batch["r"])
        return {"nll": softened(pit_and_nll(distribution, y, self.grid, batch["tie"])[1])}

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution = self.saved_model(batch["numbers"], batch["codes"], batch["r"])
        scored = (distribution, batch["y"], self.grid, batch["tie"])
        return {
            "nll": softened(pit_and_nll(*scored)[1]),
            "square": pit_score(*scored).square().clamp(max=_OUTLIER_SQUARE),
        }

    def finish_validation(self) -> dict[str, float]:
        """In training, rescale the scores `z` to variance 1 on the validation rows, and give the NLL after.

        A network grows surer of its training rows than it should be of others. Without this, training would
        stop as soon as that sets in, while the locations are still improving. `Trainer.validate` and
        Lightning's sanity check only look: they change no weight.
        """
        means = self.validation_means.compute()
        self.validation_means.reset()
        if self.trainer.state.fn != TrainerFn.FITTING or self.trainer.sanity_checking:
            return {"loss": means["nll"] + self.log_scale}
        variance = max(means["square"], 1e-4)
        self.saved_model.get_buffer("temperature").mul_(math.sqrt(variance))
        return {"loss": means["nll"] + self.log_scale + (1 - variance + math.log(variance)) / 2}

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # Before the step and not after it, so that no checkpoint can fall between the two.
        self.average.before_step(self.model)
        self.average.catch_up(self.model)


def _recent_tenth(folded_at: int, steps: int) -> float:
    return max(10 / (9 + steps), 1 / _LONGEST_MEMORY)


def _renamed(state: dict[str, Any], old: str, new: str) -> None:
    for name in [name for name in state if name.startswith(old)]:
        state[new + name.removeprefix(old)] = state.pop(name)


def _to_stored_names(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Checkpoints call the trained weights `learner`, their average `model` and its count `steps_taken`."""
    _renamed(state, f"{prefix}model.", f"{prefix}learner.")
    _renamed(state, f"{prefix}average.model.", f"{prefix}model.")
    state[f"{prefix}steps_taken"] = state.pop(f"{prefix}average._extra_state")[0].float()


def _from_stored_names(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state[f"{prefix}average._extra_state"] = state.pop(f"{prefix}steps_taken").long().expand(2)
    _renamed(state, f"{prefix}model.", f"{prefix}average.model.")
    _renamed(state, f"{prefix}learner.", f"{prefix}model.")
