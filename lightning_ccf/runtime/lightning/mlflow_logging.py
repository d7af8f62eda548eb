"""A run's settings, curves and scores, sent to an MLflow store."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from lightning_ccf.core.config import LoggingConfig, RunConfig
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Curves
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.job import Observer, Progress

# MLflow would send usage data to its makers, and retry a server that is down for minutes.
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
_RUN_FILE = "logs/mlflow.json"

# A name, a value and an epoch.
Point = tuple[str, float, int]


def refuse_credentials(config: LoggingConfig) -> None:
    uri = urlsplit(config.mlflow_uri or "")
    token_as_user = uri.username and uri.scheme.startswith("http")
    if uri.password or token_as_user or re.search("password|pwd|token|secret", uri.query, re.IGNORECASE):
        raise InputError(
            "logging.mlflow_uri must not hold a password or token, since the config is saved. "
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        )


def check_mlflow(config: LoggingConfig) -> None:
    """Find out before training, not after it, whether the store takes runs."""
    refuse_credentials(config)
    with _client(
        config, InputError, "Check logging.mlflow_uri, such as sqlite:////data/mlflow.db."
    ) as client:
        _experiment(client, config.mlflow_experiment)


@contextmanager
def logging_epochs(config: RunConfig, folder: Location) -> Iterator[Observer]:
    """An observer that sends each epoch's scores. Training goes on if the store stops taking them."""
    is_live, run_id = bool(config.logging.mlflow_uri), ""

    def send(step: Callable[[Any, str], object]) -> None:
        nonlocal is_live, run_id
        if is_live:
            try:
                with _client(config.logging, LccfError, "The rest is sent when the run ends.") as client:
                    run_id = run_id or _run_id(client, config, folder)
                    step(client, run_id)
            except LccfError as error:
                is_live = False
                say(f"Warning: {error}")

    def observe(at: Progress) -> None:
        if row := at.scores:
            send(lambda client, run: _send(client, run, _of_epoch(at.stage, row)))

    send(lambda client, run: client.update_run(run, "RUNNING"))
    try:
        yield observe
    except BaseException as error:
        status = "FAILED" if isinstance(error, Exception) else "KILLED"
        send(lambda client, run: client.set_terminated(run, status))
        raise


def log_run(config: RunConfig, folder: Location, metrics: Mapping[str, Any], curves: Curves) -> None:
    """`metrics` is the content of metrics.json. Epochs that were not sent as they ended are sent now."""
    fix = "The model is saved; the same command again logs it without training."
    with _client(config.logging, LccfError, fix) as client:
        run, status = _run_id(client, config, folder), "FAILED"
        try:
            scores = flatten({key: value for key, value in metrics.items() if key != "details"})
            points = [(key, value, 0) for key, value in scores.items() if isinstance(value, int | float)]
            for stage, rows in curves.items():
                sent = {point.step for point in client.get_metric_history(run, _name(f"{stage}.seconds"))}
                points += [
                    point for row in rows if row["epoch"] not in sent for point in _of_epoch(stage, row)
                ]
            _send(client, run, points)
            status = "FINISHED"
        finally:
            client.set_terminated(run, status)


def _run_id(client: Any, config: RunConfig, folder: Location) -> str:
    """The folder remembers its MLflow run, so that a resumed one adds to it."""
    from mlflow.entities import Param

    file, settings = folder / _RUN_FILE, config.logging
    store = {"uri": settings.mlflow_uri, "experiment": settings.mlflow_experiment}
    with suppress(LccfError, ValueError):
        if (known := file.read_json())["store"] == store:
            experiment = _experiment(client, settings.mlflow_experiment)
            if client.search_runs([experiment], f"attributes.run_id = '{known['run']}'"):
                return str(known["run"])
    run = client.create_run(_experiment(client, settings.mlflow_experiment), run_name=folder.name).info.run_id
    params = [Param(_name(key), str(value)) for key, value in flatten(config.plain()).items()]
    client.log_batch(run, params=params)
    file.write_json({"store": store, "run": run})
    return str(run)


def _of_epoch(stage: str, row: Mapping[str, float]) -> list[Point]:
    named = {f"{stage}.{key.replace('/', '.')}": value for key, value in row.items() if key != "epoch"}
    return [(key, value, int(row["epoch"])) for key, value in named.items()]


def _send(client: Any, run: str, points: list[Point]) -> None:
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    finite = [Metric(_name(key), value, now, step) for key, value, step in points if math.isfinite(value)]
    client.log_batch(run, metrics=finite)


def _name(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key.replace("@", "_at_"))


def _experiment(client: Any, name: str) -> str:
    found = client.get_experiment_by_name(name)
    if found is not None and found.lifecycle_stage != "active":
        raise ValueError(f"the experiment {name} is deleted; restore it or set logging.mlflow_experiment")
    return str(found.experiment_id if found else client.create_experiment(name))


@contextmanager
def _client(config: LoggingConfig, failure: type[LccfError], fix: str) -> Iterator[Any]:
    with environment({name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}):
        try:
            from mlflow import MlflowClient
        except ImportError:
            raise InputError(
                'logging.mlflow_uri needs the `mlflow` extra. In the checkout: pip install ".[mlflow]".'
            ) from None
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        try:
            yield MlflowClient(config.mlflow_uri)
        except Exception as error:  # Each kind of store raises its own library's errors.
            reason = " ".join(str(error).split())[:300]
            raise failure(f"Cannot log to MLflow at {config.mlflow_uri}: {reason}\n{fix}") from error
