"""`lccf submit`, `lccf doctor` and plain `ray job submit` against a cluster of two nodes."""

import io
import json
import os
import subprocess
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import torch

import lightning_ccf
from tests.distributed.clusters import LCCF, wait_until
from tests.distributed.small_runs import FORECASTER, TWO_NODES, metrics_of, write_table

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]
ROOT = Path(__file__).parents[2]


@pytest.fixture
def submit(lccf, ray_cluster):
    return lambda *arguments: lccf("submit", "--address", ray_cluster.jobs_address, *arguments)


def test_a_job_trains_the_recommender_with_a_rank_on_each_node(submitted_run):
    assert "Training with 2 CPU workers on 2 nodes." in submitted_run.err
    metrics = metrics_of(submitted_run.folder)
    assert (metrics["workers"], metrics["resumed_from_step"], len(metrics["stages"])) == (2, 0, 4)
    assert f"{metrics['test']['ndcg@10']:.4f}" in submitted_run.out
    result = lightning_ccf.ray_result(submitted_run.folder)
    epochs = [(name, e + 1) for name, stage in metrics["stages"].items() for e in range(stage["epochs"])]
    assert list(result.metrics_dataframe[["stage", "epoch"]].itertuples(index=False)) == epochs
    assert "best.safetensors" in os.listdir(result.checkpoint.path)
    by_run, by_checkpoint = (lightning_ccf.load(each) for each in (submitted_run.folder, result.checkpoint))
    pd.testing.assert_frame_equal(by_checkpoint.recommend(["u0"]), by_run.recommend(["u0"]))
    assert "epoch" not in submitted_run.out
    assert submitted_run.err.startswith("Submitted job ")


@pytest.mark.exhaustive
def test_a_job_trains_the_forecaster_with_a_rank_on_each_node(submit, tmp_path):
    table = write_table(tmp_path / "table.csv")
    run = tmp_path / "run"
    done = submit("--", "train", "forecaster", f"data.path={table}", *FORECASTER, *TWO_NODES, "--out", run)
    assert done.status == 0, done.err
    assert "Training with 2 CPU workers on 2 nodes." in done.err
    assert (
        submit("--", "forecast", run, "--input", table, "--out", tmp_path / "forecasts.parquet").status == 0
    )
    pd.testing.assert_series_equal(
        pd.read_parquet(tmp_path / "forecasts.parquet")["median"],
        lightning_ccf.forecast(run, input=table)["median"],
    )


@pytest.mark.exhaustive
def test_a_job_recommends_what_this_process_does(submit, lccf, submitted_run, tmp_path):
    there, here = tmp_path / "there.parquet", tmp_path / "here.parquet"
    assert submit("--", "recommend", submitted_run.folder, "--all", "--out", there).status == 0
    assert lccf("recommend", submitted_run.folder, "--all", "--out", here).status == 0
    pd.testing.assert_frame_equal(pd.read_parquet(there), pd.read_parquet(here))


def test_a_remote_mistake_comes_back_with_its_exit_status(submit, tmp_path):
    missing = tmp_path / "it's; missing.csv"
    done = submit("--", "inspect", missing)
    assert (done.status, done.out) == (2, "")
    assert str(missing) in done.err
    assert "Traceback" not in done.err


def test_a_detached_job_runs_shipped_code_and_is_listed_stopped_and_followed(
    submit, recommender_command, tmp_path
):
    def status_of(job):
        return pd.read_csv(io.StringIO(submit("--list").out), sep="\t", index_col="job").loc[job, "status"]

    imported = tmp_path / "imported"
    (tmp_path / "mine.py").write_text(f"import time\nopen({str(imported)!r}, 'w')\ntime.sleep(600)\n")
    command = [*recommender_command[:3], "backbone.name=mine:Backbone", "scaling.engine=local"]
    started = submit("--detach", "--include", tmp_path / "mine.py", "--", *command, "--out", tmp_path / "run")
    job = started.out.strip()
    wait_until(imported.exists, "the job to import the shipped backbone")
    assert status_of(job) == "running"
    assert submit("--stop", job).status == 0
    followed = submit("--follow", job)
    assert followed.status == 1
    assert f"Job {job} was stopped" in followed.err
    assert status_of(job) == "stopped"
    assert submit("--follow", "no-such-job").status == 2


def refusal_of_a_wrong_token(cluster, interface):
    command = {
        "jobs": ["submit", "--address", cluster.jobs_address, "--list"],
        "head": ["doctor", "--address", cluster.address],
    }[interface]
    environment = {**os.environ, "RAY_AUTH_TOKEN": "not-the-token"}
    done = subprocess.run([*LCCF, *command], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2, done.stderr
    assert "refused the token" in done.stderr
    assert "not-the-token" not in done.stderr
    return done.stderr.splitlines()


@pytest.mark.parametrize("interface", ["jobs", "head"])
def test_a_wrong_token_is_refused_in_a_few_lines(ray_cluster, interface):
    lines = refusal_of_a_wrong_token(ray_cluster, interface)
    if version("ray").startswith("2.60."):  # Its own C++ logs each of twenty tries.
        lines = [line for line in lines if "gcs_client.cc" not in line]
    assert len(lines) <= 3


@pytest.mark.parametrize("interface", ["jobs", "head"])
def test_a_refusal_names_the_mode_without_which_an_older_ray_sends_no_token(
    ray_cluster, interface, monkeypatch
):
    monkeypatch.delenv("RAY_AUTH_MODE")
    assert "RAY_AUTH_MODE=token" in refusal_of_a_wrong_token(ray_cluster, interface)[-1]


@pytest.mark.exhaustive
def test_plain_ray_job_submit_runs_an_entry_script(ray_cluster, submitted_run):
    command = ["ray", "job", "submit", "--address", ray_cluster.jobs_address]
    command += ["--runtime-env", "ray_jobs/runtime_env.yaml", "--", "python", "recommend.py"]
    done = subprocess.run(
        [*command, submitted_run.folder, "--history", "unknown", "-k", "1"],
        env=ray_cluster.environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fallback" in done.stdout


@pytest.mark.exhaustive
def test_doctor_shows_each_node_through_a_job(lccf, ray_cluster, tmp_path):
    done = lccf("doctor", "--address", ray_cluster.jobs_address, "--json", tmp_path)
    nodes, problems = json.loads(done.out).values()
    # The second node declares a GPU, whether or not the machine has one.
    usable = torch.cuda.is_available()
    assert [node["torch_uses_gpu"] for node in nodes] == ["", "yes" if usable else "no"]
    assert (done.status, len(problems)) == ((0, 0) if usable else (2, 1)), done.err
    assert [node["labels"].count("role=") for node in nodes] == [1, 1]
    assert [(node["cpus"], node[str(tmp_path)]) for node in nodes] == [(2, "seen"), (2, "seen")]
    assert list(tmp_path.iterdir()) == []
