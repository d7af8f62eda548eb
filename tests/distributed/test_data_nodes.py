"""A node of its own makes the batches for two others."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.distributed.clusters import LCCF, kill_tree, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.exhaustive, pytest.mark.timeout(1500)]


def titles_on(node):
    """Ray names each of its processes after what it is running."""
    found = set()
    for process in psutil.Process(node.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found.add(" ".join(process.cmdline()))
    return found


def test_only_the_data_node_makes_counterfactuals_and_the_weights_are_those_of_one_node(
    ray_cluster, recommender_command, tmp_path
):
    command = [*LCCF, *recommender_command, f"scaling.address={ray_cluster.address}"]
    # Long enough for a pool of actors.
    command += ["train.max_epochs=18", "train.patience=18", "train.catch_up_epochs=0"]
    trainers = [node for node in ray_cluster.nodes if node.process.poll() is None]
    data, apart, together = ray_cluster.add_node(2, "data"), tmp_path / "apart", tmp_path / "together"
    seen = {node: set() for node in (*trainers, data)}

    def has_ended():
        for node, titles in seen.items():
            titles |= titles_on(node)
        with suppress(subprocess.TimeoutExpired):
            driver.wait(0.5)
        return driver.poll() is not None

    roles = ["scaling.data_nodes=role=data", "scaling.worker_nodes=role=!data"]
    with (tmp_path / "log").open("w") as log:
        driver = subprocess.Popen([*command, *roles, "--out", apart], stderr=log)
    try:
        wait_until(has_ended, "the training", 900)
    finally:
        kill_tree(driver.pid)
        ray_cluster.remove(data)
    assert driver.returncode == 0, (tmp_path / "log").read_text()
    for work, expected in {"select_counterfactuals": [data], "RayTrainWorker": trainers}.items():
        assert [node for node, titles in seen.items() if any(work in t for t in titles)] == expected
    stats = (apart / "logs/constrained/ray-data-rank1.txt").read_text()
    assert all(step in stats for step in ("read_chunks", "select_counterfactuals", "make_batches"))

    one_node = ["scaling.worker_nodes=role=a", "scaling.placement=pack", "--out", together]
    done = subprocess.run([*command, *one_node], capture_output=True, text=True, timeout=600)
    assert "Training with 2 CPU workers on 1 node." in done.stderr
    for stage in ("base", "constrained"):
        weights = f"checkpoints/{stage}/best.safetensors"
        assert (apart / weights).read_bytes() == (together / weights).read_bytes()
