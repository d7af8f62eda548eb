"""The settings that both tasks share. No config module imports torch, so mistakes are told at once."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lightning_ccf.core.section import Section
from lightning_ccf.core.tune_config import TuneConfig


class DataConfig(Section):
    path: str | None = Field(None, description="A file, folder, glob, `s3://` address or prepared data set.")


class TrainConfig(Section):
    max_epochs: int = Field(50, ge=1, description="The most epochs of each stage.")
    batch_size: int = Field(32, ge=1, description="Chunks (or table rows) in a step, over all workers.")
    learning_rate: float = Field(0.005, gt=0, description="AdamW's step size.")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decoupled weight decay.")
    patience: int = Field(5, ge=1, description="A stage stops after this many epochs without a better one.")
    checkpoint_epochs: int = Field(1, ge=1, description="Epochs between checkpoints.")
    checkpoint_seconds: float = Field(600, gt=0, description="Seconds between checkpoints within an epoch.")


class ScalingConfig(Section):
    workers: int = Field(1, ge=1, description="DDP ranks.")
    use_gpu: bool = Field(False, description="One GPU a worker, with NCCL and bf16.")
    engine: Literal["auto", "local", "ray"] = Field(
        "auto", description="`local` is this process; `auto` picks it for one worker and small data."
    )
    address: str | None = Field(
        None, description="A running Ray cluster. Unset: a Ray job's own cluster, or else an embedded one."
    )
    threads: int | None = Field(
        None, ge=1, description="CPU threads a worker. Unset: one on Ray, torch's default in this process."
    )
    placement: Literal["pack", "spread"] = Field("pack", description="How workers are put on nodes.")
    max_failures: int = Field(2, ge=0, description="Restarts from a checkpoint after a worker or node dies.")

    @model_validator(mode="after")
    def _local_is_one_process(self) -> Self:
        if self.engine == "local" and (self.workers > 1 or self.address):
            raise ValueError("engine=local is this one process; for workers or an address use engine=ray")
        return self


class LoggingConfig(Section):
    tensorboard: bool = Field(True, description="Write TensorBoard events beside the CSV log.")
    mlflow_uri: str | None = Field(None, description="An MLflow store to log to (the `mlflow` extra).")
    mlflow_experiment: str = Field("lightning_ccf", description="The MLflow experiment's name.")


class RunConfig(Section):
    task: str = Field(description="`recommender` or `forecaster`.")
    seed: int = Field(0, ge=0, description="Decides initial weights, data order, draws and random splits.")
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    scaling: ScalingConfig = ScalingConfig()
    logging: LoggingConfig = LoggingConfig()
    tune: TuneConfig = TuneConfig()

    @model_validator(mode="after")
    def _every_worker_gets_a_row(self) -> Self:
        if self.train.batch_size < self.scaling.workers:
            raise ValueError("train.batch_size counts over all workers; raise it to scaling.workers or more")
        return self

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def results_depend_on(self) -> dict[str, Any]:
        """The settings that a resumed run must share with the interrupted one."""
        settings = self.model_dump(mode="json", exclude={"scaling", "logging", "tune", "compare"})
        for key in ("checkpoint_epochs", "checkpoint_seconds"):
            del settings["train"][key]
        return settings | {"scaling": self.scaling.model_dump(include={"workers", "use_gpu"})}
