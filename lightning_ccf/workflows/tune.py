"""`lccf tune`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import ConfigSource, Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.data.reading.tables.snapshot import steady_tables
from lightning_ccf.running.mending import mend
from lightning_ccf.running.opening import Place, open_config
from lightning_ccf.runtime.checkpoint_links import link_to_search
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.finishing import finish_run
from lightning_ccf.runtime.job import FitJob, TrainingEngine, clear_groundwork
from lightning_ccf.search.tuning.space import Limit, Space, is_shipped, load_space
from lightning_ccf.store.config_files import config_yaml
from lightning_ccf.store.formats import MANIFEST
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.store.run_lock import locked
from lightning_ccf.tasks import task_for
from lightning_ccf.workflows.prepare import check_input, ensure_prepared, input_places

if TYPE_CHECKING:
    import pandas as pd

    from lightning_ccf.search.tuning.search import Search


@dataclass(frozen=True)
class _SearchFolder(RunFolder):
    """The run folder of the best trial, in which report.html is the search's."""

    @property
    def report_file(self) -> Location:
        return self.root / "best.html"


def tune(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    out: Place,
    data: Any = None,
    searcher: Any = None,
    scheduler: Any = None,
) -> "pd.DataFrame":
    """Search on validation rows, and leave `out` as the best trial's run. The same call again resumes.

    `searcher` is a Ray Tune searcher to draw the trials, and `scheduler` a Ray Tune scheduler to stop poor
    ones. With either, the search runs on Ray.

    The result is trials.parquet, a row a trial. Its `attrs` hold `summary` (the finding in sentences),
    `best` (that trial's settings) and `metrics` (its metrics.json).
    """
    started = time.monotonic()
    run = _SearchFolder(Location.of(out))
    task = open_config(config, overrides, data, run.root)
    space = _space_of(task.config)
    stored = run.stored_plan("tune", task.config, ("tune.space", "tune.fixed", "tune.limit"))
    if stored and is_shipped(task.config.tune.space):
        space = Space.model_validate(stored["space"])
    for key in parse_overrides(overrides).keys() & space.keys.keys():
        warn_of_searched(key)
    if task.config.logging.mlflow_uri:
        from lightning_ccf.runtime.lightning.mlflow_logging import check_mlflow

        check_mlflow(task.config.logging)
    plan = {"trials": task.config.tune.trials, "space": space.model_dump(mode="json")}
    with many_trainings(task, run, "tune", plan, needs_ray=bool(searcher or scheduler)) as (prepared, engine):
        from lightning_ccf.search.tuning.findings import write_findings
        from lightning_ccf.search.tuning.search import Search
        from lightning_ccf.search.tuning.trials import StageCache

        cache = StageCache(prepared, run.root / "stages")
        search = Search(task.config, space, task.config.tune.trials, cache, run.root / "trials")
        search.run(engine, searcher, scheduler)
        _train_lost_stages(search)
        if not run.metrics_file.exists():
            _adopt_the_best(search, run, engine, started)
        table = write_findings(search, run.metrics(), run.root)
    say(f"Report: {run.root / 'report.html'}")
    return table


def warn_of_searched(key: str) -> None:
    say(f"Warning: {key} is searched. To keep your value in all trials, add tune.fixed={key}.")


@contextmanager
def many_trainings(
    task: Task, run: RunFolder, verb: str, plan: Mapping[str, Any], needs_ray: bool = False
) -> Iterator[tuple[Location, TrainingEngine]]:
    """The folder claimed for this verb and plan, and the data prepared once."""
    scaling, settings = task.config.scaling, task.config.tune
    if needs_ray or settings.searcher or settings.scheduler:
        if scaling.engine == "local":
            raise InputError("A searcher or a scheduler of your own needs Ray. Leave scaling.engine unset.")
        scaling = scaling.model_copy(update={"engine": "ray"})
    with steady_tables():
        summary = check_input(task)
        with locked(run.root):
            run.claim(task.config, summary.fingerprint, {"task": f"{verb} {task.config.task}", verb: plan})
            mend(run, task)
            with engine_for(scaling, summary.size, [run.root, *input_places(task)]) as engine:
                try:
                    yield ensure_prepared(task, summary, run.root / "prepared", engine), engine
                    clear_groundwork(run.root / "stages")
                except InputError:
                    if not any((run.root / name).exists() for name in ("trials", "runs")):
                        run.release_if_untrained()
                    raise


def _space_of(config: RunConfig) -> Space:
    settings = config.tune
    space = load_space(settings.space, config, settings.fixed)
    if unknown := set(settings.fixed) - set(flatten(config.plain())):
        raise InputError(f"tune.fixed names {min(unknown)}, which is not a key.")
    if not space.keys:
        raise InputError("No key is left to search. Shorten tune.fixed, or add keys to the space.")
    if settings.limit is None:
        return space
    if space.limit is None:
        raise InputError(
            "tune.limit is set, but the search space limits no metric. Give the space a `limit`."
        )
    return space.model_copy(update={"limit": Limit(metric=space.limit.metric, at_most=settings.limit)})


def _train_lost_stages(search: "Search") -> None:
    """Those that trials shared, and that were found damaged afterwards."""
    from lightning_ccf.search.tuning.trials import engine_within

    for trial in search.trials.values():
        if trial.status != "failed" and not (job := search.job(trial)).has_ended:
            with engine_within(job.config.scaling) as engine:
                search.runner.cache.train(task_for(job.config), job, engine, lambda progress: None)


def _adopt_the_best(search: "Search", run: RunFolder, engine: TrainingEngine, started: float) -> None:
    """Only here are test rows read."""
    from lightning_ccf.search.tuning.trials import copy_file, engine_within

    job = search.job(search.best_first()[0])
    task, prepared = task_for(job.config), search.runner.cache.prepared
    validated, job = job.stages, FitJob.of(task, prepared, job.out, job.shared)
    if len(job.stages) > len(validated):
        with engine_within(job.config.scaling) as own_engine:
            job.run(own_engine, lambda progress: None)
    else:
        files = sorted((job.out / "model").children(recursive=True), key=lambda file: file.name == MANIFEST)
        for file in files:
            copy_file(file, run.root / file.address.removeprefix(f"{job.out}/"))
    for file in (run.config_file, run.root / "best.yaml"):
        file.write_bytes(config_yaml(job.config.plain()))
    link_to_search(run.root, job.out)
    finish_run(task, job, prepared, run, engine, started)
