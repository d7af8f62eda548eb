"""What is to be trained and where its state lives. A job is picklable, and running it again resumes it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import (
    STAGE_RESULT,
    Engine,
    Groundwork,
    HasGroundwork,
    Skippable,
    Stage,
    Stream,
    Task,
    all_stages,
)
from lightning_ccf.store.formats import MANIFEST

__all__ = ["STAGE_RESULT", "FitJob", "Observer", "Progress", "Stream", "TrainingEngine"]

CHECKPOINTS = "checkpoints"
TUNE_EXPERIMENTS = "logs/ray-tune"
BEST_WEIGHTS = "best.safetensors"
# How the name of a checkpoint starts, and the folder for its ranks' parts.
STEP, STEP_PARTS = "step-", "parts"
# In the folder of a groundwork: its files, and the list of them, which is written last.
_FILES, _LAID = "files", "laid.json"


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
    groundwork: Groundwork | None = None
    whole: bool = True

    @classmethod
    def of(
        cls, task: Task, prepared: Location, out: Location, shared: Location | None = None, whole: bool = True
    ) -> "FitJob":
        """The task's job. Unless it is `whole`, it stops before the catch-ups."""
        stages = all_stages(task, prepared) if whole else task.stages(prepared)
        groundwork = task.groundwork(prepared) if isinstance(task, HasGroundwork) else None
        return cls(
            task.config, [*(groundwork.stages if groundwork else ()), *stages], out, shared, groundwork, whole
        )

    def folder(self, stage: Stage | Groundwork) -> Location:
        if self.shared is not None:
            folder = self.shared / f"{stage.name}-{digest(stage.settings)}"
            if self.shared == self.out or stage is self.groundwork or (folder / STAGE_RESULT).exists():
                return folder
        return self.out / CHECKPOINTS / stage.name

    def lay_groundwork(self, engine: Engine) -> None:
        if self.groundwork is not None:
            folder = self.folder(self.groundwork)
            is_laid = (folder / _LAID).exists() and self._has_ended(self.groundwork)
            if not is_laid or not set((folder / _LAID).read_json()) <= set(_names(folder / _FILES)):
                (folder / STAGE_RESULT).write_json(self.groundwork.lay(folder / _FILES, engine))
                (folder / _LAID).write_json(_names(folder / _FILES))

    def run(self, engine: "TrainingEngine", observer: Observer) -> None:
        """Do what is left of the job."""
        if not self.has_ended:
            self.lay_groundwork(engine)
            engine.fit(self, observer)

    def save(self, task: Task, prepared: Location, model: Location, engine: Engine) -> None:
        """Write the model of a job that has ended, unless it is there."""
        if not (model / MANIFEST).exists():
            self.lay_groundwork(engine)
            task.save(prepared, self.weights(), model, engine, self.whole)

    def needed(self) -> Iterator[tuple[Stage, dict[str, Location]]]:
        """Each stage that is not skipped, with what came before it. It must end before the next is read."""
        earlier = self._groundwork_files()
        for stage in self.stages:
            if not isinstance(stage, Skippable) or self._has_ended(stage) or stage.is_needed(earlier):
                yield stage, dict(earlier)
                earlier[stage.name] = self.folder(stage) / BEST_WEIGHTS

    def _has_ended(self, stage: Stage | Groundwork) -> bool:
        return (self.folder(stage) / STAGE_RESULT).exists()

    @property
    def has_ended(self) -> bool:
        is_counted = self.groundwork is None or self._has_ended(self.groundwork)
        return is_counted and all(self._has_ended(stage) for stage, _ in self.needed())

    def weights(self) -> dict[str, Location]:
        trained = {stage.name: self.folder(stage) / BEST_WEIGHTS for stage, _ in self.needed()}
        return self._groundwork_files() | trained

    def _groundwork_files(self) -> dict[str, Location]:
        return {self.groundwork.name: self.folder(self.groundwork) / _FILES} if self.groundwork else {}

    def results(self) -> dict[str, dict]:
        """For each stage: `curve`, `best_epoch`, `best` (its scores), `steps` and `resumed_from_step`."""
        return {stage.name: (self.folder(stage) / STAGE_RESULT).read_json() for stage, _ in self.needed()}


def _names(folder: Location) -> list[str]:
    return [file.name for file in folder.children() if not file.name.startswith(".")]


def clear_groundwork(stages: Location) -> None:
    """Remove the groundwork's files from a folder of stages. They are made again if they are needed."""
    for folder in stages.children():
        if folder.is_folder():
            (folder / _LAID).delete()
            (folder / _FILES).delete()


def drop_checkpoints(stages: Location, with_weights: bool) -> None:
    """Remove from ended stages what only an interruption needs, and `with_weights` their best weights too."""
    for folder in stages.children():
        if folder.is_folder() and (folder / STAGE_RESULT).exists():
            for entry in folder.children():
                is_weights = with_weights and entry.name == BEST_WEIGHTS
                if (
                    is_weights
                    or entry.name == STEP_PARTS
                    or re.fullmatch(rf"{STEP}\d+\.safetensors", entry.name)
                ):
                    entry.delete()


class TrainingEngine(Engine, Protocol):
    def fit(self, job: FitJob, observer: Observer) -> None:
        """Run the job's unfinished stages. The observer is called in this process."""


def inside_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
