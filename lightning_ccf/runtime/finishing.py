"""What follows training: the saved model, metrics.json, the report and the table that verbs return."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Concludes, Engine, Evaluation, Split, Task
from lightning_ccf.runtime.job import CHECKPOINTS, FitJob, clear_groundwork, drop_checkpoints
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


def finish_run(
    task: Task,
    job: FitJob,
    prepared: Location,
    run: RunFolder,
    engine: Engine,
    started: float,
    resumed: int = 0,
) -> dict[str, Any]:
    """Save, score and report a job whose stages have ended. metrics.json comes last and marks the end.

    `started` is on the monotonic clock. `resumed` is the step reached before, if no training was left to do.
    """
    job.save(task, prepared, run.model, engine)
    clear_groundwork(run.root / CHECKPOINTS)
    # An update is quick to train again, and its weights are as large as its model.
    drop_checkpoints(run.root / CHECKPOINTS, with_weights=bool(run.updates))
    results = job.results()
    splits: tuple[Split, ...] = ("validation", "test")
    metrics = {"task": task.config.task} | scores(
        {split: task.evaluate(run.model, prepared, split, engine, run.root) for split in splits}
    )
    metrics |= {
        "seconds": time.monotonic() - started,
        "workers": [{}, *results.values()][-1].get("workers", task.config.scaling.max_workers),
        "resumed_from_step": max([resumed, *(result["resumed_from_step"] for result in results.values())]),
        "data_wait": _data_wait(results),
        "stages": {
            name: {
                "epochs": len(result["curve"]),
                "best_epoch": result["best_epoch"],
                "steps": result["steps"],
            }
            for name, result in results.items()
        },
    }
    if isinstance(task, Concludes):
        metrics["verdict"] = task.verdict(metrics)
    curves = {name: result["curve"] for name, result in results.items()}
    run.report_file.write_bytes(task.report(metrics, curves).encode())
    if task.config.logging.mlflow_uri:
        from lightning_ccf.runtime.lightning.mlflow_logging import log_run

        log_run(task.config, run.root, metrics, curves)
    run.metrics_file.write_json(metrics)
    return metrics


def _data_wait(results: Mapping[str, dict]) -> dict[str, dict[str, float]]:
    """For each stage: the seconds that the mean worker waited for batches, and their share of its time."""
    return {
        name: {"seconds": waited, "share": min(1.0, waited / result["curve"][-1]["seconds"])}
        for name, result in results.items()
        if (waited := result.get("seconds_waited")) is not None
    }


def scores(evaluations: Mapping[Split, Evaluation]) -> dict[str, Any]:
    """The part of metrics.json that comes from scoring. `baselines` are on the test rows, if any."""
    metrics: dict[str, Any] = {split: evaluation.metrics for split, evaluation in evaluations.items()}
    metrics |= {f"{split}_rows": evaluation.rows for split, evaluation in evaluations.items()}
    reported: Split = "test" if evaluations["test"].rows else "validation"
    metrics["baselines"] = dict(evaluations[reported].baselines)
    metrics |= evaluations[reported].parts
    metrics["details"] = {split: evaluation.details for split, evaluation in evaluations.items()}
    return metrics


def metrics_table(metrics: Mapping[str, Any]) -> "pd.DataFrame":
    """A row a metric; a column for each split and each baseline. `attrs` holds all of metrics.json."""
    import pandas as pd

    columns = {split: metrics[split] for split in ("validation", "test", "network") if split in metrics}
    # A forecaster's plain scores lead, since those are the forecasts that it serves.
    plain = {name: own for name, own in metrics["baselines"].items() if name == "unrandomized"}
    table = pd.DataFrame(plain | columns | metrics["baselines"], dtype=float).rename_axis("metric")
    table.attrs = dict(metrics)
    return table
