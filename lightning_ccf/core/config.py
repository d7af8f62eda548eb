"""The settings that both tasks share. No config module imports torch, so mistakes are told at once."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from lightning_ccf.core.section import Section
from lightning_ccf.core.tune_config import TuneConfig


def label_selector(labels: str | None) -> dict[str, str]:
    """`zone=in(a,b),spot=!yes` as the mapping that Ray takes."""
    # A comma inside brackets belongs to Ray's `in(...)`.
    pairs = [pair.partition("=") for pair in re.split(r",(?![^(]*\))", labels)] if labels else []
    if not all(key.strip() and value.strip() for key, _, value in pairs):
        raise ValueError("give node labels as KEY=VALUE, with commas between several")
    return {key.strip(): value.strip() for key, _, value in pairs}


class DataConfig(Section):
    path: str | None = Field(
        None, description="A file, folder, glob, table or prepared data set, on disk or in a store."
    )


class TrainConfig(Section):
    max_epochs: int = Field(50, ge=1, description="The most epochs of each stage.")
    batch_size: int = Field(32, ge=1, description="Chunks (or table rows) in a step, over all workers.")
    learning_rate: float = Field(0.005, gt=0, description="AdamW's step size.")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decoupled weight decay.")
    patience: int = Field(5, ge=1, description="A stage stops after this many epochs without a better one.")
    checkpoint_epochs: int = Field(1, ge=1, description="Epochs between checkpoints.")
    checkpoint_seconds: float = Field(600, gt=0, description="Seconds between checkpoints within an epoch.")


class ScalingConfig(Section):
    workers: PositiveInt | tuple[PositiveInt, PositiveInt] = Field(
        1,
        description="Training processes (DDP ranks). With `[MIN,MAX]`, as many as the cluster has room for.",
    )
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
    max_failures: int = Field(
        2, ge=0, description="Restarts after a worker or node dies. A new checkpoint resets the count."
    )
    wait_minutes: float = Field(20, gt=0, description="How long to wait for the cluster to have room.")
    worker_nodes: str | None = Field(
        None, description="Ray labels of the nodes that may train, as `KEY=VALUE,KEY=VALUE`. Unset: any."
    )
    data_nodes: str | None = Field(
        None, description="Ray labels of the nodes that make batches. Unset: each worker's own node."
    )
    data_resources: dict[str, float] | None = Field(
        None,
        description="Ray resources that each process that makes batches reserves, such as `{CPU: 1}`. "
        "Only those that select counterfactuals reserve `GPU`.",
    )
    data_tasks: int | None = Field(
        None,
        ge=1,
        description="Processes that make one worker's batches. Unset: the spare CPUs, up to 4; with none "
        "to spare, the worker itself.",
    )

    @property
    def min_workers(self) -> int:
        return self.workers if isinstance(self.workers, int) else self.workers[0]

    @property
    def max_workers(self) -> int:
        return self.workers if isinstance(self.workers, int) else self.workers[1]

    @property
    def places_batches(self) -> bool:
        """Whether the user has said where batches are made."""
        return bool(self.data_nodes or self.data_resources)

    @property
    def selects_on_gpus(self) -> bool:
        return "GPU" in (self.data_resources or {})

    @property
    def fits_one_process(self) -> bool:
        """Whether a training needs neither Ray Train nor Ray Data."""
        return self.max_workers == 1 and not self.places_batches

    @field_validator("workers", mode="wrap")
    @classmethod
    def _a_number_or_a_range(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        with suppress(ValueError):
            workers = validate(given)
            if isinstance(workers, int) or workers[0] <= workers[1]:
                return workers
        raise ValueError("give a whole number from 1 up, or [MIN,MAX] with MIN at most MAX")

    @field_validator("data_resources")
    @classmethod
    def _amounts_can_be_reserved(cls, resources: dict[str, float] | None) -> dict[str, float] | None:
        if resources and (min(resources.values()) <= 0 or resources.get("GPU", 0) > 1):
            raise ValueError("give amounts above 0 of CPU, memory, a custom resource, or at most one GPU")
        return resources

    @field_validator("worker_nodes", "data_nodes")
    @classmethod
    def _are_labels(cls, labels: str | None) -> str | None:
        label_selector(labels)
        return labels

    @model_validator(mode="after")
    def _local_is_one_process(self) -> Self:
        if self.engine == "local" and (not self.fits_one_process or self.address or self.worker_nodes):
            raise ValueError(
                "engine=local is this one process; for workers, an address, nodes or resources use engine=ray"
            )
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
        if self.train.batch_size and self.train.batch_size < self.scaling.max_workers:
            raise ValueError("train.batch_size counts over all workers; raise it to scaling.workers or more")
        return self

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def results_depend_on(self) -> dict[str, Any]:
        """The settings that a resumed run must share with the interrupted one."""
        settings = self.model_dump(mode="json", exclude={"scaling", "logging", "tune", "compare"})
        for key in ("checkpoint_epochs", "checkpoint_seconds"):
            del settings["train"][key]
        return settings | {"scaling": self.scaling.model_dump(mode="json", include={"workers", "use_gpu"})}
