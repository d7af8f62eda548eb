"""A search's state, which is all in its trials' folders, and the loop that runs it on either engine."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import optuna

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import flatten, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Goal
from lightning_ccf.runtime.job import TUNE_EXPERIMENTS, FitJob, TrainingEngine
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.search.tuning.choosing import propose, ranked
from lightning_ccf.search.tuning.halving import Halving, Rung
from lightning_ccf.search.tuning.space import Space, changed
from lightning_ccf.search.tuning.trials import (
    RECORD,
    STOP,
    StageCache,
    Trial,
    TrialRunner,
    describe,
    stage_digests,
)
from lightning_ccf.store.config_files import read_config
from lightning_ccf.tasks import task_for

if TYPE_CHECKING:
    from lightning_ccf.runtime.ray.tune_adapters import OwnSearcher


class Search:
    """The space's control, if it has one, comes first; then the config as given; then Optuna's draws."""

    def __init__(
        self, config: RunConfig, space: Space, size: int, cache: StageCache, folder: Location
    ) -> None:
        self.config, self.space, self.size = config, space, size
        self.runner = TrialRunner(config, cache, folder, space.halving)
        control = space.control_settings(config)
        self._opening = [Trial(0, "control", control)] if control else []
        if not control or changed(config, control) != config:
            self._opening.append(Trial(len(self._opening), "given", {}))
        first, objective = self.job(self._opening[0]), space.objective
        self.goal = Goal(objective.metric, objective.mode) if objective else first.stages[-1].goal
        self._first_stages = set(stage_digests(first))
        stored = (Trial.read(entry) for entry in folder.children() if (entry / RECORD).exists())
        self.trials = {trial.number: trial for trial in stored}
        self._running: set[int] = set()
        self._held: int | None = None
        self._own: OwnSearcher | None = None
        self._halving = Halving(space.halving.first_epoch if space.halving else 1)

    def job(self, trial: Trial) -> FitJob:
        task = task_for(changed(self.config, trial.settings))
        return self.runner.cache.job(task, self.runner.folder(trial.number))

    def best_first(self) -> list[Trial]:
        return ranked(list(self.trials.values()), self.goal, self.space.limit)

    @property
    def is_over(self) -> bool:
        """Whether no trial is left to start."""
        return self._next_number() is None

    def run(self, engine: TrainingEngine, searcher: Any = None, scheduler: Any = None) -> None:
        """`searcher` and `scheduler` are Ray Tune's, and take the place of those that the config names."""
        self._require_metrics()
        if self.is_over:
            return
        if done := len(self.best_first()):
            say(f"{done} of {self.size} trials have ended already.")
        # The whole cluster makes what the trials share, and not the first of them alone.
        self.job(self._opening[0]).lay_groundwork(engine)
        with _quiet_optuna():
            for trial in self.trials.values():
                for rung in trial.rungs:
                    self._halving.stops(trial.number, rung)
            if not isinstance(engine, LocalEngine):
                settings = self.config.tune
                searcher = searcher or _made("tune.searcher", settings.searcher)
                self._run_on_ray(searcher, scheduler or _made("tune.scheduler", settings.scheduler))
                return
            while (number := self.start()) is not None:
                self.runner(number, partial(self.judge, number))
                self.collect(number)

    def _run_on_ray(self, searcher: Any, scheduler: Any) -> None:
        from lightning_ccf.runtime.ray.tune import run_trials
        from lightning_ccf.runtime.ray.tune_adapters import OwnSearcher, check_scheduler

        if scheduler is not None:
            check_scheduler(scheduler)
            self.runner = replace(self.runner, halving=None)
        if searcher is not None:
            self._own = OwnSearcher(searcher, self.space.keys, self.goal)
            for trial in self.best_first():
                self._own.learn(trial.number, trial.settings, trial.metrics)
        records = self.runner.cache.shared.parent / TUNE_EXPERIMENTS / self.runner.trials.name
        run_trials(self, self.runner, records, scheduler)

    def start(self) -> int | None:
        """The next trial to run; None if there is none, or if it is to wait for a running one."""
        number = self._next_number()
        if number is None:
            return None
        if number not in self.trials:
            if (trial := self._new_trial(number)) is None:
                return None
            self.trials[number] = trial
            trial.write(self.runner.folder(number))
        if 0 in self._running and (number == self._held or self._needs_the_first(self.trials[number])):
            self._held = number
            return None
        self._running.add(number)
        return number

    def searched_values(self, number: int) -> dict[str, Any]:
        """The value that each searched key has in this trial, where it has an effect."""
        trial = self.trials[number]
        if trial.kind == "control":
            return trial.settings
        try:
            settings = flatten(changed(self.config, trial.settings).plain())
        except InputError:
            settings = flatten(with_overrides(self.config.plain(), trial.settings))
        return {key: settings.get(key) for key, among in self.space.keys.items() if among.applies(settings)}

    def judge(self, number: int, scores: Mapping[str, Any]) -> None:
        if self._own is not None:
            self._own.hear(number, scores)
        if "rung" in scores and self._halving.stops(number, Rung(*scores["rung"])):
            self.stop(number)

    def stop(self, number: int) -> None:
        """The control and the config as given always run to their end."""
        if self.trials[number].kind == "drawn":
            (self.runner.folder(number) / STOP).write_bytes(b"")

    def collect(self, number: int) -> None:
        self._running.discard(number)
        trial = self.trials[number] = Trial.read(self.runner.folder(number))
        self._require_metrics()
        if self._own is not None:
            self._own.learn(number, trial.settings, trial.metrics)
        outcome = trial.error or ", ".join(f"{name} {trial.metrics[name]:.4f}" for name in self.watched)
        what = describe(trial.settings) or "as configured"
        say(f"Trial {number} {trial.status} ({len(self.best_first())} of {self.size}): {outcome} | {what}")

    @property
    def watched(self) -> list[str]:
        return [self.goal.metric, *([self.space.limit.metric] if self.space.limit else [])]

    def _next_number(self) -> int | None:
        idle = (number for number in range(self.size) if number not in self._running)
        return next((n for n in idle if n not in self.trials or self.trials[n].status == "open"), None)

    def _new_trial(self, number: int) -> Trial | None:
        if number < len(self._opening):
            return self._opening[number]
        if (file := self.runner.folder(number) / "config.yaml").exists():
            # It has run before and lost its record. A new draw would not fit the model that it left.
            stored = flatten(read_config(file))
            found = {
                key: stored[key] for key, dimension in self.space.keys.items() if dimension.applies(stored)
            }
            return Trial(number, "drawn", found)
        given = flatten(self.config.plain())
        if self._own is None:
            seed = derive_seed(self.config.seed, "search", self.runner.trials.name, number)
            return Trial(number, "drawn", propose(self.space, given, self.best_first(), seed))
        drawn = self._own.draw(number)
        if self._own.is_exhausted:
            self.size = number
        if drawn is None:
            return None
        settings: dict[str, Any] = {}
        for key, dimension in self.space.keys.items():
            if key in drawn and dimension.applies(given | settings):
                settings[key] = drawn[key]
        return Trial(number, "drawn", settings)

    def _needs_the_first(self, trial: Trial) -> bool:
        try:
            job = self.job(trial)
        except InputError:
            return False  # The trial itself will fail of this, and say so.
        stages = zip(job.stages, stage_digests(job), strict=True)
        return any(key in self._first_stages and job.folder(s).parent != job.shared for s, key in stages)

    def _require_metrics(self) -> None:
        for trial in self.trials.values():
            missing = [name for name in self.watched if name not in trial.metrics]
            if missing and trial.status in ("finished", "stopped"):
                raise InputError(
                    f"The search ranks trials by {missing[0]}, and validation measures only "
                    f"{', '.join(trial.metrics)}. Correct the space, and give --out a new folder."
                )


def _made(key: str, path: str | None) -> Any:
    if path is None:
        return None
    try:
        make = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key} is {path}, which cannot be imported: {error}. Give `module:name`.") from None
    return make()


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
