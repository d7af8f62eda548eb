"""Against a real MLflow store in SQLite."""

import os
import sys

import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.config import LoggingConfig
from lightning_ccf.runtime.lightning.mlflow_logging import check_mlflow
from tests.distributed.small_runs import FORECASTER, write_table


def test_a_run_arrives_with_its_settings_curves_and_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    settings = [f"data.path={write_table(tmp_path / 'table.csv')}", *FORECASTER, f"logging.mlflow_uri={uri}"]
    metrics = lightning_ccf.train("forecaster", settings, out=tmp_path / "first").attrs

    from mlflow import MlflowClient

    client = MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("lightning_ccf").experiment_id])
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert run.data.params["train.max_epochs"] == "3"
    assert run.data.metrics["test.nll"] == metrics["test"]["nll"]
    assert run.data.metrics["test.worst_group_at_0.2"] == metrics["test"]["worst_group@0.2"]
    stage = next(iter(metrics["stages"]))
    assert [point.step for point in client.get_metric_history(run.info.run_id, f"{stage}.seconds")] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("mishap", ["interrupted", "store away"])
def test_epochs_arrive_as_they_end_and_a_mishap_loses_none(tmp_path, monkeypatch, mishap, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    uri, seen = f"sqlite:///{tmp_path}/mlflow.db", []
    settings = [f"data.path={write_table(tmp_path / 'table.csv')}", *FORECASTER, f"logging.mlflow_uri={uri}"]
    settings += ["train.checkpoint_epochs=1"]
    log_batch = MlflowClient.log_batch

    def only_run():
        client = MlflowClient(uri)
        (run,) = client.search_runs([client.get_experiment_by_name("lightning_ccf").experiment_id])
        first = [name for name in run.data.metrics if name.endswith(".seconds")][:1]
        epochs = [point.step for name in first for point in client.get_metric_history(run.info.run_id, name)]
        return run.info.status, sorted(epochs)

    def troubled(client, run, metrics=(), **others):
        if not seen and {point.step for point in metrics} == {3}:
            seen.append(only_run())
            raise KeyboardInterrupt if mishap == "interrupted" else ConnectionError("no route")
        log_batch(client, run, metrics, **others)

    monkeypatch.setattr(MlflowClient, "log_batch", troubled)
    if mishap == "interrupted":
        with pytest.raises(KeyboardInterrupt):
            lightning_ccf.train("forecaster", settings, out=tmp_path / "run")
        assert only_run() == ("KILLED", [1, 2])
    lightning_ccf.train("forecaster", settings, out=tmp_path / "run")
    assert (seen, only_run()) == ([("RUNNING", [1, 2])], ("FINISHED", [1, 2, 3]))
    assert capsys.readouterr().err.count("Warning: Cannot log to MLflow") == (mishap == "store away")


def test_mlflows_own_reporting_is_off_while_it_is_used(monkeypatch):
    seen = []
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr("mlflow.MlflowClient", lambda uri: seen.append(os.getenv("MLFLOW_DISABLE_TELEMETRY")))
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    with pytest.raises(InputError):
        check_mlflow(LoggingConfig(mlflow_uri="unused"))
    assert seen == ["true"]


def test_a_store_that_cannot_be_used_is_told_before_training():
    with pytest.raises(InputError, match="Cannot log to MLflow at nonsense://store"):
        check_mlflow(LoggingConfig(mlflow_uri="nonsense://store"))


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="MLFLOW_TRACKING_PASSWORD") as raised:
        check_mlflow(LoggingConfig(mlflow_uri="nonsense://me:hunter2@store"))
    assert "hunter2" not in str(raised.value)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match="`mlflow` extra"):
        check_mlflow(LoggingConfig(mlflow_uri="unused"))
