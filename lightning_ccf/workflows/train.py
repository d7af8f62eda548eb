"""`lccf train`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lightning_ccf.artifacts.run_folder import RunFolder
from lightning_ccf.artifacts.run_lock import locked
from lightning_ccf.core.config_loading import ConfigSource, Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import progress_bar, say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import InputSummary, Stage, Task
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.job import STAGE_RESULT, FitJob, Observer, Progress
from lightning_ccf.workflows.prepare import check_input, ensure_prepared, input_places
from lightning_ccf.workflows.resolve import Place, open_config
from lightning_ccf.workflows.results import finish_run, metrics_table

if TYPE_CHECKING:
    import pandas as pd

_SECONDS_BETWEEN_LINES = 1.0


def train(config: ConfigSource, overrides: Overrides = (), *, out: Place, data: Any = None) -> "pd.DataFrame":
    """Prepare, train, save, score and report into the run folder `out`. The same call again resumes.

    `data` is a DataFrame, Arrow table or Ray data set in place of `data.path`. The result has a row a
    metric, and its `attrs` hold all of metrics.json.
    """
    started = time.monotonic()
    run = RunFolder(Location.of(out))
    task = open_config(config, overrides, data, run.root)
    summary = check_input(task)
    if task.config.logging.mlflow_uri:
        from lightning_ccf.runtime.lightning.mlflow_logging import check_mlflow

        check_mlflow(task.config.logging)
    with locked(run.root):
        run.claim(task.config, summary.fingerprint)
        if run.metrics_file.exists():
            say(f"{run.root} is finished already; these are its results.")
            return metrics_table(run.metrics())
        try:
            metrics = _run(task, summary, run, started)
        except InputError:
            run.release_if_untrained()
            raise
    say(f"Report: {run.report_file}")
    return metrics_table(metrics)


def _run(task: Task, summary: InputSummary, run: RunFolder, started: float) -> dict[str, Any]:
    with engine_for(task.config.scaling, summary.size, [run.root, *input_places(task)]) as engine:
        prepared = ensure_prepared(task, summary, run.root / "prepared", engine)
        job = FitJob(task.config, task.stages(prepared), run.root)
        if all((job.folder(stage) / STAGE_RESULT).exists() for stage in job.stages):
            steps = sum(result["steps"] for result in job.results().values())
            return finish_run(task, job, prepared, run, engine, started, resumed=steps)
        with showing_progress(job.stages) as observer:
            engine.fit(job, observer)
        return finish_run(task, job, prepared, run, engine, started)


@contextmanager
def showing_progress(stages: Sequence[Stage]) -> Iterator[Observer]:
    """A bar within epochs, and a line after each, or after every few where they are short."""
    goals = {stage.name: stage.goal.metric for stage in stages}
    said_at = float("-inf")

    def observe(at: Progress) -> None:
        nonlocal said_at
        label = f"{at.stage}, epoch {at.epoch}"
        show(label, at.step, at.steps_per_epoch)
        if at.scores and (at.epoch == 1 or time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES):
            said_at = time.monotonic()
            goal = goals[at.stage]
            terms = [f"{key[6:]} {value:.4f}" for key, value in at.scores.items() if key.startswith("train/")]
            say(f"{label}: validation {goal} {at.scores[f'validation/{goal}']:.4f} | {', '.join(terms)}")

    with progress_bar() as show:
        yield observe
