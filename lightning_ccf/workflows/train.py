"""`lccf train`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import ConfigSource, Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import progress_bar, say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import InputSummary, Stage, Task
from lightning_ccf.data.reading.tables.snapshot import hold, steady_tables
from lightning_ccf.running.mending import mend
from lightning_ccf.running.opening import Place, open_config
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.finishing import finish_run, metrics_table
from lightning_ccf.runtime.job import FitJob, Observer, Progress
from lightning_ccf.runtime.lightning.mlflow_logging import check_mlflow, logging_epochs
from lightning_ccf.store.damage import damaged_files
from lightning_ccf.store.formats import MANIFEST, MODEL, PREPARED
from lightning_ccf.store.migrations.runs import had_a_laxer_reader
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.store.run_lock import locked
from lightning_ccf.tasks import config_from
from lightning_ccf.workflows.prepare import (
    check_input,
    ensure_prepared,
    given_prepared,
    input_places,
    is_sound_prepared,
    stored_size,
)

if TYPE_CHECKING:
    import pandas as pd

_SECONDS_BETWEEN_LINES = 1.0


def train(config: ConfigSource, overrides: Overrides = (), *, out: Place, data: Any = None) -> "pd.DataFrame":
    """Prepare, train, save, score and report into the run folder `out`. The same call again resumes.

    `data` is a DataFrame, Arrow table or Ray data set in place of `data.path`. The result has a row a
    metric, and its `attrs` hold all of metrics.json.
    """
    run = RunFolder(Location.of(out))
    return run_to_the_end(open_config(config, overrides, data, run.root), run)


@steady_tables()
def run_to_the_end(task: Task, run: RunFolder, also: Mapping[str, Any] | None = None) -> "pd.DataFrame":
    """`also` is what a resumed run must share with the interrupted one, beyond its config and data."""
    started = time.monotonic()
    _hold_its_table(run)
    kept = _data_to_rebuild_from(task, run)
    try:
        summary = kept or check_input(task)
    except InputError:
        if not (kept := _own_data(task, run) if had_a_laxer_reader(run) else None):
            raise
        say(f"Warning: {task.config.data.path} cannot be read now. The run goes on from its prepared data.")
        summary = kept
    if task.config.logging.mlflow_uri:
        check_mlflow(task.config.logging)
    with locked(run.root):
        run.claim(task.config, summary.fingerprint, also)
        mend(run, task)
        if run.metrics_file.exists():
            _mend_prepared(task, summary, run)
            say(f"{run.root} is finished already; these are its results.")
            return metrics_table(run.metrics())
        run.note_failure(None)
        try:
            metrics = _run(task, summary, run, started, is_prepared=kept is not None)
        except InputError as error:
            run.note_failure(error)
            run.release_if_untrained()
            raise
    say(f"Report: {run.report_file}")
    return metrics_table(metrics)


def _hold_its_table(run: RunFolder) -> None:
    """An interrupted run goes on with the version that it prepared, though others have written since."""
    own = run.root / "prepared"
    with suppress(InputError):
        is_half_done = (
            "fingerprint" in run.identity() and PREPARED.is_at(own) and not run.metrics_file.exists()
        )
        manifest = PREPARED.read_manifest(own) if is_half_done else {}
        if mark := manifest.get("table"):
            say(f"Going on with version {mark['version']} of the run's table.")
        for each in filter(None, [mark, *manifest.get("side_tables", ())]):
            hold(each)


def _data_to_rebuild_from(task: Task, run: RunFolder) -> InputSummary | None:
    """A finished run's own prepared data, if its model is damaged: the raw data may have gone since."""
    with suppress(InputError):
        if run.metrics_file.exists() and (
            not (run.model / MANIFEST).exists() or damaged_files(run.model, MODEL)
        ):
            return _own_data(task, run)
    return None


def _own_data(task: Task, run: RunFolder) -> InputSummary | None:
    """The run's prepared data, if it is sound and the command asks for the same."""
    own = run.root / "prepared"
    with suppress(InputError):
        if is_sound_prepared(own) and config_from(run.stored_config()).data == task.config.data:
            return InputSummary(PREPARED.read_manifest(own)["fingerprint"], stored_size(own))
    return None


def _mend_prepared(task: Task, summary: InputSummary, run: RunFolder) -> None:
    """A finished run still serves its known users from there."""
    if not given_prepared(task) and not is_sound_prepared(run.root / "prepared"):
        with engine_for(task.config.scaling, summary.size, [run.root, *input_places(task)]) as engine:
            ensure_prepared(task, summary, run.root / "prepared", engine)


def _run(
    task: Task, summary: InputSummary, run: RunFolder, started: float, is_prepared: bool
) -> dict[str, Any]:
    own = run.root / "prepared"
    with engine_for(
        task.config.scaling, summary.size, [run.root, *([] if is_prepared else input_places(task))]
    ) as engine:
        prepared = own if is_prepared else ensure_prepared(task, summary, own, engine)
        job = FitJob.of(task, prepared, run.root)
        if job.has_ended:
            steps = sum(result["steps"] for result in job.results().values())
            return finish_run(task, job, prepared, run, engine, started, resumed=steps)
        job.lay_groundwork(engine)
        with logging_epochs(task.config, run.root) as log:
            with showing_progress(job.stages) as show:
                job.run(engine, lambda at: show(at) or log(at))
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
            goal = f"validation/{goals[at.stage]}"
            score = f"{goal.replace('/', ' ')} {at.scores[goal]:.4f} | " if goal in at.scores else ""
            terms = [f"{key[6:]} {value:.4f}" for key, value in at.scores.items() if key.startswith("train/")]
            say(f"{label}: {score}{', '.join(terms)}")

    with progress_bar() as show:
        yield observe
