"""Runs whose cluster gains a node, loses one, or ends."""

import subprocess
from contextlib import closing

import pytest
import requests
from ray.util import placement_group, remove_placement_group

from lightning_ccf.runtime.engines import engine_for
from tests.distributed.clusters import LCCF, Cluster, kill_tree, wait_until
from tests.distributed.small_runs import FORECASTER, metrics_of, write_table
from tests.distributed.toy_job import counting_job

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]


def two_three_one(job, engine, capsys, make_room, spot):
    """Trains while room for a third worker comes and the `spot` node goes. Returns what the driver said."""
    said, steps_at_start, grown = [], {}, []

    def observer(at):
        said.extend(capsys.readouterr().err.splitlines())
        start = sum(line.startswith("Training with") for line in said)
        if at.saved_steps > steps_at_start.setdefault(start, at.saved_steps):
            if start == 1 and not grown:
                grown.append(make_room())
            if start == 2:
                spot.kill()

    engine.fit(job, observer)
    assert [line.split()[2] for line in said if line.startswith("Training with")] == ["2", "3", "1"], said
    assert sum("was lost" in line for line in said) == 1, said
    first, second = job.results()["counting"]["curve"]
    assert 0 == steps_at_start[1] < steps_at_start[2] < steps_at_start[3] < first["step"]
    for epoch, scores in enumerate((first, second), 1):
        assert (scores["validation/least_seen"], scores["validation/most_seen"]) == (epoch, epoch)
    return said


def test_one_run_of_ray_train_goes_from_two_workers_to_three_to_one(ray_token, tmp_path, capsys):
    with closing(Cluster()) as cluster:
        cluster.add_node(cpus=0)
        spot = cluster.add_node(2)
        job = counting_job(tmp_path / "nightly", workers=(1, 3), address=cluster.address)
        with engine_for(job.config.scaling, 0) as engine:
            said = two_three_one(job, engine, capsys, lambda: cluster.add_node(1), spot)
        token = {"Authorization": f"Bearer {ray_token}"}
        shown = requests.get(f"{cluster.jobs_address}/api/train/v2/runs/v1", headers=token, timeout=60).json()
    (run,) = shown["train_runs"]
    assert (run["name"], run["status"]) == ("nightly/checkpoints", "FINISHED")
    assert sorted(len(attempt["workers"]) for attempt in run["attempts"] if attempt["workers"]) == [1, 2, 3]
    assert not [line for line in said if "Waiting" in line]


def test_a_range_keeps_to_the_nodes_with_its_labels_and_to_cpus_that_are_free(ray_cluster, tmp_path, capsys):
    job = counting_job(tmp_path, workers=(1, 3), worker_nodes="role=!a", address=ray_cluster.address)
    spot = ray_cluster.add_node(2, "spot")
    try:
        with engine_for(job.config.scaling, 0) as engine:
            taken = [placement_group([{"CPU": 1}], bundle_label_selector=[{"role": "b"}]) for _ in range(2)]
            assert all(group.wait(120) for group in taken)
            two_three_one(job, engine, capsys, lambda: remove_placement_group(taken[0]), spot)
    finally:
        ray_cluster.remove(spot)


def test_a_run_whose_head_is_ended_resumes_on_another_cluster_with_other_workers(ray_cluster, tmp_path):
    run, epochs = tmp_path / "run", 40
    command = [*LCCF, "train", "forecaster", f"data.path={write_table(tmp_path / 'table.csv')}", *FORECASTER]
    command += [f"train.max_epochs={epochs}", f"train.patience={epochs}", "train.batch_size=8"]
    command += ["train.checkpoint_epochs=1", "--out", str(run)]
    with closing(Cluster()) as doomed:
        doomed.add_node()
        submit = [*LCCF, "submit", "--address", doomed.jobs_address, "--", *command[len(LCCF) :]]
        with subprocess.Popen(submit, stderr=subprocess.DEVNULL) as client:
            try:
                wait_until(lambda: len(list(run.glob("checkpoints/*/step-*"))) > 1, "two checkpoints", 500)
                doomed.nodes[0].kill()
                assert client.wait(300) != 0
            finally:
                kill_tree(client.pid)
    assert not (run / "metrics.json").exists()
    again = [*command, "scaling.workers=2", f"scaling.address={ray_cluster.address}"]
    done = subprocess.run(again, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    metrics = metrics_of(run)
    assert (metrics["workers"], metrics["resumed_from_step"] > 0) == (2, True)
    assert [stage["epochs"] for stage in metrics["stages"].values()][-1] == epochs
