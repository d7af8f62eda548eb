"""One training among many on the same prepared data, and what is kept of it."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lightning_ccf.core.config import RunConfig, ScalingConfig
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.errors import (
    DivergedError,
    InputError,
    LccfError,
    UnusableFileError,
    WorkersLostError,
)
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import SERVED, SERVED_METRIC, Goal, Stage, Task
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT, FitJob, Observer, Progress, TrainingEngine
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.search.tuning.deaths import DeathCount
from lightning_ccf.search.tuning.halving import Rung, is_rung
from lightning_ccf.search.tuning.space import HalvingRule, changed
from lightning_ccf.store.config_files import config_yaml
from lightning_ccf.store.formats import Format
from lightning_ccf.tasks import task_for

TRIAL = Format("trial", 1, "Remove that trial's folder, and it is run again.")
RECORD = "trial.json"
STOP = "stop"
_COPY_BYTES = 64 * 2**20
_VALIDATION = "validation/"

# Takes an epoch's scores, and returns once the search has judged them and left a stop file if they are poor.
Report = Callable[[dict[str, Any]], None]


@dataclass
class Trial:
    """Written when it is proposed, and again when it has ended. `rungs` are the scores that halving saw."""

    number: int
    kind: Literal["control", "given", "drawn"]
    settings: dict[str, Any]
    status: Literal["open", "finished", "stopped", "failed"] = "open"
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    epochs: int = 0
    resumed_from_step: int = 0
    started: float = 0.0
    seconds: float = 0.0
    training_seconds: float = 0.0
    process: str = ""
    rungs: list[Rung] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Location) -> "Trial":
        try:
            stored = TRIAL.check((folder / RECORD).read_json(), folder)["trial"]
            return cls(**stored | {"rungs": [Rung(*rung) for rung in stored["rungs"]]})
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise TRIAL.damaged(folder, f"{RECORD} cannot be read") from error

    def write(self, folder: Location) -> None:
        (folder / RECORD).write_json(TRIAL.stamp({"trial": asdict(self)}))


@dataclass(frozen=True)
class StageCache:
    """Trains variants of a config. A stage that ran to its end moves to `shared`, and is not run again."""

    prepared: Location
    shared: Location

    def job(self, task: Task, folder: Location) -> FitJob:
        return FitJob.of(task, self.prepared, folder, self.shared, whole=False)

    def train(self, task: Task, job: FitJob, engine: TrainingEngine, observer: Observer) -> None:
        """Ends with a saved model in the job's folder."""
        job.run(engine, observer)
        job.save(task, self.prepared, job.out / "model", engine)
        # With this, the verbs that take a run find the folder's data.
        (job.out / "config.yaml").write_bytes(
            config_yaml(changed(task.config, {"data.path": str(self.prepared)}).plain())
        )
        for stage, _ in list(job.needed()):
            self._shelve(job, stage)

    def _shelve(self, job: FitJob, stage: Stage) -> None:
        own = job.out / "checkpoints" / stage.name
        if not (job.out / STOP).exists() and job.folder(stage) == own:
            shelf = FitJob(job.config, job.stages, self.shared, self.shared).folder(stage)
            for name in (BEST_WEIGHTS, STAGE_RESULT):
                copy_file(own / name, shelf / name)
        kept = (BEST_WEIGHTS, STAGE_RESULT) if job.folder(stage) == own else ()
        for file in own.children():
            if file.name not in kept:
                file.delete()


@dataclass(frozen=True)
class TrialRunner:
    """The trial function of both engines. It sees validation rows only."""

    config: RunConfig
    cache: StageCache
    trials: Location
    halving: HalvingRule | None

    def folder(self, number: int) -> Location:
        return self.trials / f"{number:03d}"

    def __call__(self, number: int, report: Report) -> dict[str, Any]:
        """Run a trial, record it, and return its outcome with its validation metrics."""
        folder = self.folder(number)
        trial, deaths = Trial.read(folder), DeathCount(folder)
        trial.started, trial.process = time.time(), f"{socket.gethostname()}:{os.getpid()}"
        try:
            with deaths.launch(self.config.scaling.max_failures):
                self._run(trial, folder, report, deaths)
        except Exception as error:
            # The first trial is nearly the user's own config. If that cannot run, no search should follow.
            if trial.number == 0 or not _would_fail_again(error):
                raise
            trial.status = "failed"
            trial.error = str(error) if isinstance(error, LccfError) else f"{type(error).__name__}: {error}"
        trial.seconds = time.time() - trial.started
        trial.write(folder)
        return {**trial.metrics, "status": trial.status, "epochs": trial.epochs, "run": str(folder)}

    def _run(self, trial: Trial, folder: Location, report: Report, deaths: DeathCount) -> None:
        task = task_for(changed(self.config, trial.settings))
        job = self.cache.job(task, folder)
        trained = [stage.name for stage in job.stages if job.folder(stage).parent != job.shared]
        with engine_within(task.config.scaling) as engine:
            self.cache.train(task, job, engine, self._observer(trial, job, report, deaths))
            trial.metrics = task.evaluate(folder / "model", self.cache.prepared, "validation", engine).metrics
        results = [result for name, result in job.results().items() if name in trained]
        trial.status = "stopped" if (folder / STOP).exists() else "finished"
        # A trial that is opened again to be mended finds its stages trained, and keeps what they cost.
        trial.epochs = sum(len(result["curve"]) for result in results) or trial.epochs
        trial.training_seconds = (
            sum(result["curve"][-1]["seconds"] for result in results) or trial.training_seconds
        )
        trial.resumed_from_step = max((result["resumed_from_step"] for result in results), default=0)

    def _observer(self, trial: Trial, job: FitJob, report: Report, deaths: DeathCount) -> Observer:
        goals, best = {stage.name: stage.goal for stage in job.stages}, dict[str, float]()
        rule, settings = self.halving, flatten(job.config.plain())
        # Trials are chosen by what they serve, so no part of that is stopped by a score of its own.
        has_ranker = bool(job.groundwork and job.groundwork.stages)
        stopped, first_saved = (job.out / STOP).exists(), None

        def observe(at: Progress) -> bool:
            nonlocal stopped, first_saved
            first_saved = first_saved or (at.stage, at.saved_steps)
            if first_saved != (at.stage, at.saved_steps):
                deaths.note_progress()
            if at.scores is None or stopped:
                return stopped
            scores: dict[str, Any] = {"stage": at.stage, **at.scores}
            own = {k.removeprefix(_VALIDATION): v for k, v in scores.items() if k.startswith(_VALIDATION)}
            if at.stage == job.stages[-1].name:
                # Under the names that a trial's final metrics have, for a user's scheduler or searcher.
                scores |= own | (
                    {"auc" if "auc" in own else SERVED_METRIC: own[SERVED]} if SERVED in own else {}
                )
            goal = Goal(SERVED, "max") if has_ranker else goals[at.stage]
            if rule is not None and trial.kind != "control" and goal.metric in own:
                score = own[goal.metric] * (1 if goal.mode == "max" else -1)
                best[at.stage] = max(score, best.get(at.stage, score))
                if is_rung(at.epoch, rule.first_epoch) and at.epoch != job.config.train.max_epochs:
                    lane = digest([at.stage, *(settings[key] for key in rule.within)])
                    trial.rungs.append(Rung(lane, at.epoch, best[at.stage]))
                    trial.write(job.out)
                    scores["rung"] = list(trial.rungs[-1])
            report(scores)
            stopped = (job.out / STOP).exists()
            return stopped

        return observe


@contextmanager
def engine_within(scaling: ScalingConfig) -> Iterator[TrainingEngine]:
    """This process trains by itself where it can, and otherwise launches workers under Ray Train."""
    if scaling.fits_one_process:
        yield LocalEngine(scaling)
        return
    from lightning_ccf.runtime.ray.engine import RayEngine

    with closing(RayEngine(scaling)) as engine:
        yield engine


def stage_digests(job: FitJob) -> list[str]:
    return [digest(stage.settings) for stage in job.stages]


def copy_file(source: Location, target: Location) -> None:
    with source.open() as file, target.writer() as stream:
        while block := file.read(_COPY_BYTES):
            stream.write(block)


def describe(settings: Mapping[str, Any]) -> str:
    """As overrides for the command line."""
    spelled = {True: "true", False: "false", None: "null"}
    return " ".join(
        f"{key}={spelled[value] if value is None or isinstance(value, bool) else value}"
        for key, value in settings.items()
    )


def _would_fail_again(error: Exception) -> bool:
    """Its settings are at fault. A fault of the storage or the cluster ends the search, to be resumed."""
    # On CPUs, torch tells of a lack of memory with a plain RuntimeError.
    own = InputError | DivergedError | WorkersLostError | MemoryError | RuntimeError
    return isinstance(error, own) and not isinstance(error, UnusableFileError)
