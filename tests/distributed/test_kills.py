"""A training whose worker, node or driver is killed ends with the numbers of an undisturbed one."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.distributed.clusters import LCCF, is_alive, is_named, wait_until
from tests.distributed.small_runs import TWO_NODES, metrics_of
from tests.shops import visits

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]


class Training:
    def __init__(self, command, cluster, folder):
        self._command = [*LCCF, *command, f"scaling.address={cluster.address}", "--out", folder / "run"]
        self._cluster = cluster
        self.run, self.log = folder / "run", folder / "log"
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.driver = subprocess.Popen(self._command, stdout=log, stderr=log)

    def saved_step(self, stage):
        files = (self.run / "checkpoints" / stage).glob("step-*.safetensors")
        return max((int(file.stem.removeprefix("step-")) for file in files), default=0)

    def wait_for_checkpoint(self, stage, past):
        def is_there():
            assert self.driver.poll() is None, self.log.read_text()
            return self.saved_step(stage) > past

        wait_until(is_there, f"a checkpoint of {stage}", seconds=500)

    def workers(self):
        found = []
        for node in self._cluster.nodes:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(node.process.pid).children(recursive=True)
        return [process for process in found if is_named(process, "ray::RayTrainWorker")]

    def kill_worker(self):
        self.workers()[0].kill()

    def kill_node(self):
        next(node for node in self._cluster.nodes[1:] if node.process.poll() is None).kill()
        self._cluster.add_node()

    def kill_driver(self):
        workers = self.workers()
        self.driver.kill()
        self.driver.wait()
        wait_until(lambda: not any(map(is_alive, workers)), "the dead driver's workers to end")
        self.start()


@pytest.mark.parametrize(
    "victims_by_stage",
    [
        pytest.param([["worker"], ["driver"]], id="worker-then-driver"),
        pytest.param([["driver", "node"], ["worker"]], id="driver-and-node-then-worker"),
    ],
)
def test_kills_cost_only_the_steps_since_the_last_checkpoint(
    victims_by_stage, ray_cluster, recommender_command, submitted_run, tmp_path
):
    undisturbed = metrics_of(submitted_run.folder)
    # One restart is enough for two losses, since there is progress between them.
    training = Training([*recommender_command, "scaling.max_failures=1"], ray_cluster, tmp_path)
    try:
        for (stage, length), victims in zip(undisturbed["stages"].items(), victims_by_stage, strict=False):
            past = length["steps"] // length["epochs"]
            for victim in victims:
                training.wait_for_checkpoint(stage, past)
                launches = training.log.read_text().count("Training with")
                getattr(training, f"kill_{victim}")()
                wait_until(
                    lambda launches=launches: training.log.read_text().count("Training with") > launches,
                    f"a launch after the {victim} was killed",
                    seconds=500,
                )
                past = training.saved_step(stage)
                assert past < length["steps"], "the kill came too late to test anything"
        assert training.driver.wait(500) == 0, training.log.read_text()
    finally:
        training.driver.kill()

    log, disturbed = training.log.read_text(), metrics_of(training.run)
    assert log.count("A worker was lost") == sum(v != "driver" for each in victims_by_stage for v in each), (
        log
    )
    assert "Traceback" not in log
    for stage in undisturbed["stages"]:
        assert log.count(f"{stage}, epoch 1:") == 1, f"{stage} started anew:\n{log}"
        weights = f"checkpoints/{stage}/best.safetensors"
        assert (training.run / weights).read_bytes() == (submitted_run.folder / weights).read_bytes()
    assert disturbed["resumed_from_step"] > 0
    for key in ("validation", "test", "stages"):
        assert disturbed[key] == undisturbed[key]


def test_a_worker_killed_while_the_ranker_trains_costs_only_a_few_steps(ray_cluster, tmp_path):
    visits(4000, users=400, items=200).to_csv(tmp_path / "log.csv", index=False)
    small = ["backbone.dim=8", "constraint.name=none", "train.max_epochs=1", "train.catch_up_epochs=0"]
    command = ["train", "recommender", f"data.path={tmp_path / 'log.csv'}", *small, *TWO_NODES]
    runs = []
    for name in ("undisturbed", "disturbed"):
        (tmp_path / name).mkdir()
        training = Training([*command, "train.checkpoint_seconds=0.1"], ray_cluster, tmp_path / name)
        try:
            if name == "disturbed":
                training.wait_for_checkpoint("ranker", past=20)
                training.kill_worker()
                assert not (training.run / "checkpoints/ranker/result.json").exists(), (
                    "the kill came too late"
                )
            assert training.driver.wait(500) == 0, training.log.read_text()
        finally:
            training.driver.kill()
        runs.append(training.run)

    assert training.log.read_text().count("A worker was lost") == 1
    undisturbed, disturbed = map(metrics_of, runs)
    assert 20 < disturbed["resumed_from_step"] < undisturbed["stages"]["ranker"]["steps"]
    assert len({(run / "checkpoints/ranker/best.safetensors").read_bytes() for run in runs}) == 1
    assert disturbed["test"] == undisturbed["test"]
