"""The training of the warped network, for the runs that began with it."""

import math

from torch import Tensor

from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.task import Batch
from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll, pit_score
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.network.losses import jittered, softened
from lightning_ccf.forecaster.network.module import LikelihoodModule
from lightning_ccf.forecaster.table.profile import Target

_OUTLIER_SQUARE = 22.0


class WarpedModule(LikelihoodModule):
    """Validation rescales the scores `z` to variance 1, and gives the NLL after that."""

    def __init__(self, model: Network, train: TrainConfig, target: Target) -> None:
        super().__init__(model, train, target, ["nll", "square"])

    def training_losses(self, batch: Batch) -> dict[str, Tensor]:
        y = batch["y"] if self.support.has_masses else jittered(batch["y"], self.step, batch["tie"])
        distribution = self.model(batch["numbers"], batch["codes"], batch["r"])
        return {"nll": softened(pit_and_nll(distribution, y, self.support, batch["tie"])[1])}

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        distribution = self.saved_model(batch["numbers"], batch["codes"], batch["r"])
        scored = (distribution, batch["y"], self.support, batch["tie"])
        return {
            "nll": softened(pit_and_nll(*scored)[1]),
            "square": pit_score(*scored).square().clamp(max=_OUTLIER_SQUARE),
        }

    def scores_from(self, means: dict[str, float], rows: float) -> dict[str, float]:
        if not self.adjusts_spread:
            return {"loss": means["nll"] + self.log_scale}
        variance = max(means["square"], 1e-4)
        self.saved_model.get_buffer("temperature").mul_(math.sqrt(variance))
        return {"loss": means["nll"] + self.log_scale + (1 - variance + math.log(variance)) / 2}
