"""What is to be trained and where its state lives. A job is picklable, and running it again resumes it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import STAGE_RESULT, Engine, Stage, Stream

__all__ = ["STAGE_RESULT", "FitJob", "Observer", "Progress", "Stream", "TrainingEngine"]

CHECKPOINTS = "checkpoints"
TUNE_EXPERIMENTS = "logs/ray-tune"
BEST_WEIGHTS = "best.safetensors"


@dataclass(frozen=True)
class Progress:
    """Where rank 0 is. `scores` is the epoch's row of the curves once it has ended, and None within it."""

    stage: str
    epoch: int
    step: int
    steps_per_epoch: int
    scores: dict[str, float] | None = None
    # The stage's steps that its newest complete checkpoint holds.
    saved_steps: int = 0


# Told of progress. It returns True to end the stage after this epoch, keeping its best weights.
Observer = Callable[[Progress], bool | None]


@dataclass(frozen=True)
class FitJob:
    config: RunConfig
    stages: Sequence[Stage]
    out: Location
    # Stages that were run once for many jobs: the `out` of a job whose `shared` is its own `out`.
    shared: Location | None = None

    def folder(self, stage: Stage) -> Location:
        if self.shared is not None:
            folder = self.shared / f"{stage.name}-{digest(stage.settings)}"
            if self.shared == self.out or (folder / STAGE_RESULT).exists():
                return folder
        return self.out / CHECKPOINTS / stage.name

    @property
    def has_ended(self) -> bool:
        return all((self.folder(stage) / STAGE_RESULT).exists() for stage in self.stages)

    def weights(self) -> dict[str, Location]:
        return {stage.name: self.folder(stage) / BEST_WEIGHTS for stage in self.stages}

    def results(self) -> dict[str, dict]:
        """For each stage: `curve`, `best_epoch`, `best` (its scores), `steps` and `resumed_from_step`."""
        return {stage.name: (self.folder(stage) / STAGE_RESULT).read_json() for stage in self.stages}


class TrainingEngine(Engine, Protocol):
    def fit(self, job: FitJob, observer: Observer) -> None:
        """Run the job's unfinished stages. The observer is called in this process."""


def inside_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
