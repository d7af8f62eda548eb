"""A finished run's settings, curves and scores, sent to an MLflow store."""

import logging
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from lightning_ccf.core.config import LoggingConfig, RunConfig
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.task import Curves
from lightning_ccf.runtime.environment import environment

# MLflow would send usage data to its makers, and retry a server that is down for minutes.
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}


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


def log_run(config: RunConfig, name: str, metrics: Mapping[str, Any], curves: Curves) -> None:
    """`metrics` is the content of metrics.json."""
    fix = "The model is saved; the same command again logs it without training."
    with _client(config.logging, LccfError, fix) as client:
        from mlflow.entities import Metric, Param

        now = int(time.time() * 1000)
        run = client.create_run(_experiment(client, config.logging.mlflow_experiment), run_name=name).info
        status = "FAILED"
        try:
            client.log_batch(
                run.run_id,
                metrics=[
                    Metric(_name(key), value, now, step) for key, value, step in _points(metrics, curves)
                ],
                params=[Param(_name(key), str(value)) for key, value in flatten(config.plain()).items()],
            )
            status = "FINISHED"
        finally:
            client.set_terminated(run.run_id, status)


def _points(metrics: Mapping[str, Any], curves: Curves) -> Iterator[tuple[str, float, int]]:
    for key, value in flatten({key: value for key, value in metrics.items() if key != "details"}).items():
        if isinstance(value, int | float) and math.isfinite(value):
            yield key, value, 0
    for stage, rows in curves.items():
        for row in rows:
            yield from (
                (f"{stage}.{key.replace('/', '.')}", value, int(row["epoch"]))
                for key, value in row.items()
                if key != "epoch"
            )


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
