"""Searches and comparisons on a real cluster of two nodes."""

import json
import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest

import lightning_ccf
from tests.distributed.clusters import LCCF, kill_tree, wait_until
from tests.distributed.small_runs import write_log, write_table

pytestmark = pytest.mark.cluster

SMALL = ["backbone.dim=8", "train.max_epochs=7", "train.patience=7", "logging.tensorboard=false"]
SMALL += ["backbone.name=pooled", "ranker.name=network", "ranker.signals=false", "train.catch_up_epochs=0"]


@pytest.fixture
def settings(ray_cluster, tmp_path):
    address = f"scaling.address={ray_cluster.address}"
    return {
        "recommender": [f"data.path={write_log(tmp_path / 'log')}", *SMALL, address],
        "forecaster": [
            f"data.path={write_table(tmp_path / 'table.csv')}",
            "data.target=y",
            "train.max_epochs=25",
            address,
        ],
    }


def ended_trials(out):
    records = {file.parent.name: file.read_text() for file in out.glob("trials/*/trial.json")}
    return {name: text for name, text in records.items() if json.loads(text)["trial"]["status"] != "open"}


@contextmanager
def connected(cluster):
    import ray

    from lightning_ccf.runtime.ray.session import connection

    with connection(cluster.address):
        yield ray


def wait_until_idle(ray):
    wait_until(
        lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], "free CPUs", 60
    )


@pytest.mark.parametrize("task", ["recommender", pytest.param("forecaster", marks=pytest.mark.exhaustive)])
def test_a_search_killed_halfway_resumes_and_repeats_no_finished_trial(task, settings, ray_cluster, tmp_path):
    # A node has two CPUs, so two trials at once are on two nodes.
    out, words = tmp_path / "search", [*settings[task], "scaling.threads=2"]
    with (tmp_path / "stderr").open("w") as log:
        driver = subprocess.Popen([*LCCF, "tune", task, *words, "--out", out], stderr=log)
    try:
        wait_until(lambda: len(ended_trials(out)) >= 5 or driver.poll() is not None, "five trials")
        assert driver.poll() is None, (tmp_path / "stderr").read_text()
    finally:
        kill_tree(driver.pid)
        driver.wait()
    with connected(ray_cluster) as ray:
        wait_until_idle(ray)
        before = ended_trials(out)
        assert 5 <= len(before) < 12
        table = lightning_ccf.tune(task, words, out=out)
        wait_until_idle(ray)
    assert ended_trials(out).items() >= before.items()
    assert table["trial"].tolist() == list(range(12))
    assert set(table["status"]) <= {"finished", "stopped"}
    assert table["process"].nunique() <= 4, "each launch has one actor on each node, for all its trials"
    pd.testing.assert_frame_equal(pd.read_parquet(out / "trials.parquet"), table)
    assert (out / "model/manifest.json").exists()
    results = {result.config["trial"]: result for result in lightning_ccf.ray_result(out)}
    last, metric = results[11], table.attrs["main_columns"][3]
    assert last.metrics[metric] == table[metric][11]
    searched = dict(last.config)
    if task == "forecaster":  # Its space only unsets this key, so the table has no column for it.
        assert searched.pop("forecaster.worst_group") is None
    assert all(value == table[name][11] for name, value in searched.items())
    assert len(last.config) > 1
    assert last.checkpoint.get_metadata() == {"run": str(out if table["best"][11] else out / "trials/011")}


def test_the_best_results_checkpoint_loads_as_the_model_that_has_caught_up(settings, tmp_path):
    space = "{keys: {train.learning_rate: [0.000001]}, control: {}}"
    words = ["constraint.name=none", "train.catch_up_epochs=1", "tune.trials=2", f"tune.space={space}"]
    lightning_ccf.tune("recommender", [*settings["recommender"], *words], out=(out := tmp_path / "search"))
    best = lightning_ccf.ray_result(out).get_best_result("ndcg@10", "max")
    served, trial = (
        lightning_ccf.load(run).recommend(["u0", "u1"])
        for run in (out, out / f"trials/{best.config['trial']:03}")
    )
    assert not served.equals(trial)
    for named in (best.checkpoint, best.checkpoint.path, best.checkpoint.get_metadata()["run"]):
        pd.testing.assert_frame_equal(lightning_ccf.load(named).recommend(["u0", "u1"]), served)


@pytest.mark.exhaustive
def test_a_users_searcher_draws_the_trials_and_their_scheduler_stops_them(settings, tmp_path):
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    rates = [2e-6, 1e-6]
    searcher = OptunaSearch(points_to_evaluate=[{"train.learning_rate": rate} for rate in rates])
    space = "{keys: {train.learning_rate: {low: 0.000001, high: 0.1, log: true}}, control: {}}"
    words = ["constraint.name=none", "train.learning_rate=0.02", "tune.trials=3", "tune.parallel=1"]
    table = lightning_ccf.tune(
        "recommender",
        [*settings["recommender"], *words, f"tune.space={space}", "scaling.worker_nodes=role=b"],
        out=tmp_path / "search",
        searcher=searcher,
        scheduler=ASHAScheduler(grace_period=5, reduction_factor=2),
    )
    assert table["train.learning_rate"].tolist() == [0.02, *rates]
    assert table[["status", "epochs"]].values.tolist() == [["finished", 7], ["stopped", 5], ["stopped", 5]]
    metric, grid = table.attrs["main_columns"][3], lightning_ccf.ray_result(tmp_path / "search")
    assert [trial.value for trial in searcher._ot_study.trials] == table[metric][1:].tolist()
    assert grid.get_best_result(metric, "max").config == {"trial": 0, "train.learning_rate": 0.02}
    assert grid[1].metrics_dataframe["epoch"].dropna().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.exhaustive
def test_a_stopped_trial_of_two_workers_frees_them(settings, ray_cluster, tmp_path):
    space = "{keys: {train.learning_rate: [0.000001]}, halving: {first_epoch: 2}, control: {}}"
    words = ["constraint.name=none", "scaling.workers=2", "scaling.placement=spread", "tune.parallel=1"]
    with connected(ray_cluster) as ray:
        table = lightning_ccf.tune(
            "recommender",
            [
                *settings["recommender"],
                *words,
                "train.learning_rate=0.02",
                "tune.trials=2",
                f"tune.space={space}",
            ],
            out=tmp_path / "search",
        )
        wait_until_idle(ray)
    assert table["status"].tolist() == ["finished", "stopped"]
    assert table["epochs"].tolist() == [7, 2]
    assert table.attrs["metrics"]["workers"] == 2


@pytest.mark.exhaustive
def test_a_comparison_on_ray_equals_the_one_in_this_process(settings, tmp_path):
    *words, address = [*settings["recommender"]]
    words += ["compare.trials=1", "compare.seeds=2", "compare.arms=base,discrete"]
    here = lightning_ccf.compare("recommender", words, out=tmp_path / "here")
    there = lightning_ccf.compare("recommender", [*words, address], out=tmp_path / "there")
    pd.testing.assert_frame_equal(here, there, atol=1e-6)
