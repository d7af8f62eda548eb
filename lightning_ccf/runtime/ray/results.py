"""What Ray Train and Ray Tune recorded of a run, as their own result objects."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lightning_ccf.core.storage import Location


def train_result(folder: Location) -> Any:
    """None if Ray Train reported nothing there."""
    import ray.train

    with suppress(RuntimeError):
        return ray.train.Result.from_path(folder.path, folder.filesystem)
    return None


def result_grid(experiments: Sequence[Location]) -> Any:
    """One grid of all launches, in which each trial has its latest run. None if none was recorded."""
    from ray.tune import ExperimentAnalysis, ResultGrid

    trials: dict[int, Any] = {}
    latest = None
    for folder in experiments:
        # A launch that was killed at once has no record.
        with suppress(ValueError):
            found = ExperimentAnalysis(folder.path, storage_filesystem=folder.filesystem).trials
            trials |= {trial.config["trial"]: trial for trial in found if "config" in trial.last_result}
            latest = folder
    if latest is None or not trials:
        return None
    analysis = ExperimentAnalysis(
        latest.path,
        storage_filesystem=latest.filesystem,
        trials=[trials[number] for number in sorted(trials)],
    )
    return ResultGrid(analysis)
