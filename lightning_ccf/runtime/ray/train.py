"""Runs a job's stages under Ray Train, and launches it anew when the cluster loses or gains workers."""

from lightning_ccf.core.errors import WorkersLostError
from lightning_ccf.core.progress import say
from lightning_ccf.runtime.job import FitJob, Observer, Progress
from lightning_ccf.runtime.ray.capacity import wait_for_workers
from lightning_ccf.runtime.ray.launch import Finished, Launch, Lost


def fit_on_workers(job: FitJob, observer: Observer) -> None:
    scaling, failures, expected = job.config.scaling, 0, 0
    stopping: set[str] = set()

    def observe(at: Progress) -> bool:
        if observer(at):
            stopping.add(at.stage)
        return at.stage in stopping

    while not job.has_ended:
        workers = wait_for_workers(scaling, expected)
        launch = Launch(job, workers, observe)
        outcome = launch.run()
        if isinstance(outcome, Finished):
            return
        if launch.has_advanced:
            failures = 0
        expected = 0 if isinstance(outcome, Lost) else workers + 1
        if not isinstance(outcome, Lost):
            say("The cluster has room for more workers. Starting again from the checkpoint just made.")
            continue
        failures += 1
        if failures > scaling.max_failures:
            lines = [
                f"A worker was lost, and scaling.max_failures={scaling.max_failures} allows no further "
                f"restart without progress: {outcome.reason}",
                outcome.last_words,
                "A worker that dies at the same place each time is usually out of memory. The same command "
                "again goes on from the last checkpoint.",
            ]
            raise WorkersLostError("\n".join(filter(None, lines)))
        say(
            f"A worker was lost ({outcome.reason[:200]}). Starting again from the last checkpoint "
            f"(restart {failures} of {scaling.max_failures})."
        )
