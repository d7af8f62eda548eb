"""The callback that sees a stage through: position, early stopping, checkpoints and the best weights."""

import math
import time
from typing import Any

import pytorch_lightning as pl
import torch

from lightning_ccf.artifacts.tensor_file import write_tensors
from lightning_ccf.core.data_module import BatchDataModule
from lightning_ccf.core.errors import DivergedError
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.task import Stage
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT, FitJob, Observer, Progress
from lightning_ccf.runtime.lightning.checkpoints import Checkpoint
from lightning_ccf.runtime.lightning.curve_logs import CurveLogs

# Looking at the loss makes the host wait for the device, so it is done only now and then.
_STEPS_BETWEEN_LOSS_CHECKS = 200
_SECONDS_BETWEEN_UPDATES = 0.5


class StageControl(pl.Callback):
    """Ranks hold the same state and reach the same decisions, and rank 0 alone writes."""

    data: BatchDataModule

    def __init__(self, job: FitJob, stage: Stage, module: TaskModule, observer: Observer) -> None:
        self._stage = stage
        self._module = module
        self._observer = observer
        self._train = job.config.train
        self._folder = job.folder(stage)
        self._logs = CurveLogs(job.out / "logs" / stage.name, job.config.logging.tensorboard)
        self._checkpoint = Checkpoint.newest(self._folder)
        self.position = self._checkpoint.position
        self._saved_steps = self.position.total_steps
        self._stop_wanted = False
        self._saved_at = self._shown_at = self._started_at = 0.0

    def on_train_start(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        self._checkpoint.restore(self._module, trainer.optimizers[0])
        self._saved_at = time.monotonic()
        self._started_at = self._saved_at - self.position.seconds

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.position.step += 1
        self.position.total_steps += 1
        is_last = self.position.step == self.data.steps_in_epoch
        if is_last or self.position.step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
            self._require_finite(self._module.term_means())
        if is_last or not trainer.is_global_zero:
            return
        now = time.monotonic()
        if now - self._saved_at >= self._train.checkpoint_seconds:
            self._save(trainer)
        if now - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._shown_at = now
            self._tell(None)

    def on_train_epoch_end(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        position, goal = self.position, self._stage.goal
        key = f"validation/{goal.metric}"
        seconds = time.monotonic() - self._started_at
        scores = {"epoch": position.epoch + 1, "step": position.total_steps, "seconds": seconds}
        scores |= self._scores()
        self._require_finite({key: scores[key]})
        best = position.best_epoch
        position.curve.append(scores)
        if best is None or goal.prefers(scores[key], position.curve[best - 1][key]):
            best = position.best_epoch = position.epoch + 1
            if trainer.is_global_zero:
                weights = self._module.saved_model.state_dict().items()
                self._checkpoint.best = {name: value.to("cpu", copy=True) for name, value in weights}
        if trainer.is_global_zero:
            self._tell(scores)
        position.epoch, position.step = position.epoch + 1, 0
        position.continue_with(trainer.world_size, self.data.batch_size)
        waited = torch.tensor(self.data.seconds_waited, device=self._module.device)
        position.seconds_waited += float(trainer.strategy.reduce(waited, reduce_op="mean"))
        self.data.seconds_waited = 0.0
        trainer.should_stop = (
            trainer.strategy.broadcast(self._stop_wanted)
            or position.epoch - best >= self._train.patience
            or position.epoch >= self._train.max_epochs
        )
        overdue = time.monotonic() - self._saved_at >= self._train.checkpoint_seconds
        due = overdue or position.epoch % self._train.checkpoint_epochs == 0
        if due and trainer.is_global_zero and not trainer.should_stop:
            self._save(trainer)

    def write_result(self, resumed_from_step: int) -> None:
        position = self.position
        assert position.best_epoch is not None
        self._logs.write(position.curve)
        write_tensors(self._folder / BEST_WEIGHTS, self._checkpoint.best)
        (self._folder / STAGE_RESULT).write_json(
            {
                "best_epoch": position.best_epoch,
                "best": position.curve[position.best_epoch - 1],
                "steps": position.total_steps,
                "resumed_from_step": resumed_from_step,
                "seconds_waited": position.seconds_waited,
                "workers": position.layouts[-1][1],
                "curve": position.curve,
            }
        )

    def _scores(self) -> dict[str, float]:
        groups = {"train": self._module.term_means(), "validation": self._module.validation_scores}
        return {f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()}

    def _tell(self, scores: dict[str, float] | None) -> None:
        at = self.position
        steps = self.data.steps_in_epoch
        progress = Progress(self._stage.name, at.epoch + 1, at.step, steps, scores, self._saved_steps)
        self._stop_wanted |= bool(self._observer(progress))

    def _save(self, trainer: pl.Trainer) -> None:
        self.position.seconds = time.monotonic() - self._started_at
        self._checkpoint.capture(self._module, trainer.optimizers[0])
        # Broken weights never replace a good checkpoint; the next look at the loss ends the run.
        # Infinity alone is no sign of that: a backbone's attention mask may hold it.
        if not any(value.sum().isnan() for value in self._checkpoint.module.values()):
            self._checkpoint.write(self._folder)
            self._saved_steps = self.position.total_steps
            self._logs.write(self.position.curve)
        self._saved_at = time.monotonic()

    def _require_finite(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(
                    f"Training stopped in epoch {self.position.epoch + 1} of stage {self._stage.name}: "
                    f"{name} is {value}, not finite. The last good checkpoint, if one was made, is kept in "
                    f"{self._folder}. Lower train.learning_rate or the loss's weights, and use a new --out."
                )
