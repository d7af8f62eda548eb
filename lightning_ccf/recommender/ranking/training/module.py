"""The ranker's LightningModule."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.batches import Batch
from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.term import Term
from lightning_ccf.recommender.ranking.kinds import AnyRanker


class RankerModule(TaskModule):
    """Takes `steps` steps, at a rate that falls to 0. It is not validated, since its last step is kept."""

    model: AnyRanker
    # The count is a buffer, so that a checkpoint holds it.
    steps_taken: Tensor

    def __init__(self, ranker: AnyRanker, train: TrainConfig, steps: int) -> None:
        super().__init__(ranker, train)
        self._steps, self._step = steps, 0
        self.register_buffer("steps_taken", torch.tensor(0))

    def terms(self, batch: Batch) -> dict[str, Term]:
        with torch.autocast(self.device.type, enabled=False):
            loss = self.model.loss(batch)
        return {"list_loss": Term(loss, batch["gains"].sum(), 1.0)}

    def rows_ahead(self, batch: Batch) -> Mapping[str, float]:
        return {"list_loss": float(np.asarray(batch["gains"]).sum())}

    def on_train_epoch_start(self) -> None:
        self._step = 0

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # The buffer is read once in an epoch, since that makes the host wait for the device.
        self._step = (self._step or int(self.steps_taken)) + 1
        self.steps_taken += 1
        for group in optimizer.param_groups:
            group["lr"] = self.train_config.learning_rate * max(0.0, 1 - (self._step - 1) / self._steps)

    def update_validation(self, batch: Batch) -> None:
        raise NotImplementedError("the ranker's stage has no validation batches")

    def finish_validation(self) -> dict[str, float]:
        return {}
