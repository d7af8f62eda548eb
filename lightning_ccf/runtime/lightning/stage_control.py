"""The callback that sees a stage through: position, early stopping, checkpoints and the best weights."""

import math
import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl

from lightning_ccf.core.data_module import BatchDataModule
from lightning_ccf.core.errors import DivergedError
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.ranks import summed
from lightning_ccf.core.task import Schedule, Stage
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT, FitJob, Observer, Progress
from lightning_ccf.runtime.lightning.checkpoint_writer import CheckpointWriter
from lightning_ccf.runtime.lightning.checkpoints import Checkpoint, Held, Snapshot
from lightning_ccf.runtime.lightning.curve_logs import CurveLogs

# Looking at the loss makes the host wait for the device, so it is done only now and then.
_STEPS_BETWEEN_LOSS_CHECKS = 200
_SECONDS_BETWEEN_UPDATES = 0.5
_SECONDS_BETWEEN_MEETINGS = 1.0

EpochListener = Callable[[Stage, dict[str, float]], None]


class StageControl(pl.Callback):
    """Ranks reach the same decisions. What depends on a clock is decided by rank 0, when the ranks meet."""

    data: BatchDataModule

    def __init__(
        self,
        job: FitJob,
        stage: Stage,
        module: TaskModule,
        observer: Observer,
        on_epoch: EpochListener,
        schedule: Schedule | None = None,
    ) -> None:
        self._schedule = schedule
        self.max_epochs = schedule.epochs if schedule else module.train_config.max_epochs
        self.validates = schedule is None or schedule.validated
        self._stage = stage
        self._module = module
        self._observer = observer
        self._on_epoch = on_epoch
        self._train = job.config.train
        self._folder = job.folder(stage)
        self._logs = CurveLogs(job.out / "logs" / stage.name, job.config.logging.tensorboard)
        self._checkpoint = Checkpoint.newest(self._folder)
        self.position = self._checkpoint.position
        self.writer = CheckpointWriter(self._folder, self.position.total_steps, self._logs.write)
        self._best = Held()
        self._met_at = (self.position.total_steps, time.monotonic())
        self._next_meeting = 0
        self._stop_wanted = False
        self._saved_at = self._shown_at = self._started_at = 0.0

    def on_train_start(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        self._best = self._checkpoint.restore(self._module, trainer.optimizers[0])
        self._saved_at = time.monotonic()
        self._started_at = self._saved_at - self.position.seconds

    def on_train_batch_start(self, *_: Any) -> None:
        # Steps cannot measure this, since a run may go on with other workers and steps of another size.
        if self._train.max_epochs is None:
            epochs = self.position.epoch + self.position.step / self.data.steps_in_epoch
            self._module.share_done = epochs / self.max_epochs

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.position.step += 1
        self.position.total_steps += 1
        is_last = self.position.step == self.data.steps_in_epoch
        if is_last or self.position.step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
            self._module.settle_terms()
            self._require_finite(self._module.term_means())
        if is_last:
            return
        if self.position.total_steps >= self._next_meeting:
            self._meet(trainer)
        if trainer.is_global_zero and time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._shown_at = time.monotonic()
            self._tell(None)

    def _meet(self, trainer: pl.Trainer) -> None:
        """Rank 0 says whether a checkpoint is due, and in how many steps the ranks are to meet again."""
        steps, now = self.position.total_steps, time.monotonic()
        due, gap = now - self._saved_at >= self._train.checkpoint_seconds, 1.0
        if trainer.world_size > 1:
            pace = (now - self._met_at[1]) / (steps - self._met_at[0])
            gap = min(self._train.checkpoint_seconds, _SECONDS_BETWEEN_MEETINGS) / pace
            due, gap = summed([due, gap] if trainer.is_global_zero else [0, 0])
        self._met_at, self._next_meeting = (steps, now), steps + int(gap)
        self.writer.advance()
        if due:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        position, goal = self.position, self._stage.goal
        key = f"validation/{self._module.judged_by(goal.metric)}"
        seconds = time.monotonic() - self._started_at
        scores = {"epoch": position.epoch + 1, "step": position.total_steps, "seconds": seconds}
        scores |= self._scores()
        self._require_finite({key: scores[key]} if self.validates else {})
        best = position.best_epoch
        position.curve.append(scores)
        so_far = position.curve[best - 1].get(key) if best else None
        if best is None or so_far is None or self._schedule or goal.prefers(scores[key], so_far):
            best = position.best_epoch = position.epoch + 1
            # The old copy goes first, unless it is still being written.
            self._best = Held()
            self._best = Held.copied(self._module.saved_model.state_dict(), self._module.shared_tables())
        self.writer.advance()
        self._on_epoch(self._stage, scores)
        if trainer.is_global_zero:
            self._tell(scores)
        position.epoch, position.step = position.epoch + 1, 0
        position.continue_with(self.data.sampler)
        overdue = time.monotonic() - self._saved_at >= self._train.checkpoint_seconds
        waited, stop_wanted, overdue = summed([self.data.seconds_waited, self._stop_wanted, overdue])
        position.seconds_waited += float(waited) / trainer.world_size
        self.data.seconds_waited = 0.0
        progress = best if self._schedule else self._module.last_progress(position.curve, best)
        trainer.should_stop = (
            bool(stop_wanted)
            or position.epoch - progress >= self._module.train_config.patience
            or position.epoch >= self.max_epochs
        )
        due = overdue or position.epoch % self._train.checkpoint_epochs == 0
        if due and not trainer.should_stop:
            self._save(trainer)

    def on_train_end(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        self.writer.advance(wait=True)
        self._best.write_whole(self._folder / BEST_WEIGHTS)

    def write_result(self, resumed_from_step: int) -> None:
        position = self.position
        assert position.best_epoch is not None
        self._logs.write(position.curve)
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
        progress = Progress(self._stage.name, at.epoch + 1, at.step, steps, scores, self.writer.saved_steps)
        self._stop_wanted |= bool(self._observer(progress))

    def _save(self, trainer: pl.Trainer) -> None:
        self._module.settle_terms()
        # The previous copy must be gone before another is made.
        self.writer.advance(wait=True)
        self.position.seconds = time.monotonic() - self._started_at
        self.writer.start(Snapshot.of(self.position, self._module, trainer.optimizers[0], self._best))
        self._saved_at = time.monotonic()

    def _require_finite(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(
                    f"Training stopped in epoch {self.position.epoch + 1} of stage {self._stage.name}: "
                    f"{name} is {value}, not finite. The last good checkpoint, if one was made, is kept in "
                    f"{self._folder}. Lower train.learning_rate or the loss's weights, and use a new --out."
                )
