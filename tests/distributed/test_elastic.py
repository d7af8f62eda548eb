"""Runs whose cluster gains a node, loses one, or ends."""

import subprocess
from contextlib import closing

import pytest
from ray.util import placement_group, remove_placement_group

from lightning_ccf.runtime.engines import engine_for
from tests.distributed.clusters import LCCF, Cluster, kill_tree, wait_until
from tests.distributed.small_runs import FORECASTER, metrics_of, write_table
from tests.distributed.toy_job import counting_job

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("third", ["freed", "joins"])
def test_two_workers_become_three_and_then_one_within_an_epoch(third, ray_cluster, tmp_path, capsys):
    """Two start on a spot node, which is killed later. The third's CPU is freed, or comes with a new node."""
    job = counting_job(tmp_path, workers=(1, 3), worker_nodes="role=!a", address=ray_cluster.address)
    nodes, said, steps_at_launch = [ray_cluster.add_node(2, "spot")], [], {}

    def observer(at):
        said.extend(capsys.readouterr().err.splitlines())
        launch = sum(line.startswith("Training with") for line in said)
        if launch == 1 and not steps_at_launch:
            if third == "joins":
                nodes.append(ray_cluster.add_node(1, "late"))
            else:
                remove_placement_group(taken[0])
        if at.saved_steps > steps_at_launch.setdefault(launch, at.saved_steps) and launch == 2:
            nodes[0].kill()

    try:
        with engine_for(job.config.scaling, 0) as engine:
            taken = [placement_group([{"CPU": 1}], bundle_label_selector=[{"role": "b"}]) for _ in range(2)]
            assert all(group.wait(120) for group in taken)
            engine.fit(job, observer)
    finally:
        ray_cluster.remove(*nodes)
    assert [line.split()[2] for line in said if line.startswith("Training with")] == ["2", "3", "1"], said
    assert sum("was lost" in line for line in said) == 1, said
    first, second = job.results()["counting"]["curve"]
    assert 0 == steps_at_launch[1] < steps_at_launch[2] < steps_at_launch[3] < first["step"]
    for epoch, scores in enumerate((first, second), 1):
        assert (scores["validation/least_seen"], scores["validation/most_seen"]) == (epoch, epoch)


@pytest.mark.exhaustive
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
