"""The Ray engine on a cluster of two nodes, with functions and stages that cost nothing."""

import itertools
import os
import sys
import time

import pyarrow as pa
import pytest
import ray
from ray.data._internal.execution.streaming_executor import StreamingExecutor

from lightning_ccf import InputError, LccfError
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.runtime.ray.data import streamed
from tests.distributed.clusters import wait_until
from tests.distributed.toy_job import noted, toy_job

pytestmark = pytest.mark.cluster
SPREAD = {"workers": 2, "placement": "spread", "threads": 2}


@pytest.fixture(scope="module")
def engine(ray_cluster, tmp_path_factory):
    scaling = ScalingConfig(address=ray_cluster.address, **SPREAD)
    with engine_for(scaling, 0, [Location.of(tmp_path_factory.getbasetemp())]) as engine:
        yield engine
    assert not ray.is_initialized()


def all_cpus_are_free():
    return ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"]


def test_map_keeps_the_order_of_items_that_finish_out_of_order(engine):
    def square(number):
        time.sleep(0.3 if number % 4 == 0 else 0)
        return number**2, os.getpid(), pa.cpu_count()

    squares, processes, threads = zip(*engine.map(square, range(9), "squares"), strict=True)
    assert squares == tuple(number**2 for number in range(9))
    assert os.getpid() not in processes
    assert set(threads) == {1}
    assert list(engine.map(square, [], "nothing")) == []


def test_map_passes_on_messages_and_raises_errors_as_themselves_in_their_turn(engine, capsys):
    def fussy(number):
        say(f"looking at {number}")
        if number == 1:
            raise InputError("one will not do")
        return 1 / (number - 2)

    results = engine.map(fussy, range(3), "fussy")
    assert next(results) == -0.5
    with pytest.raises(InputError, match=r"^one will not do$"):
        next(results)
    assert "looking at 0\nlooking at 1\n" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError) as raised:
        list(engine.map(fussy, [2], "fussy"))
    assert "in fussy" in raised.value.__notes__[0]


def test_a_map_on_the_device_holds_one_gpu_in_one_process_and_gives_it_back(engine):
    def place(_):
        return os.getpid(), len(ray.get_gpu_ids())

    with engine_for(ScalingConfig(engine="ray", use_gpu=True), 0) as gpus:
        ((_, held),) = set(gpus.map(place, range(3), "scoring", on_device=True))
        assert (gpus.device, held) == ("cuda", 1)
        assert next(gpus.map(place, [0], "reading"))[1] == 0
    wait_until(lambda: ray.available_resources().get("GPU") == 1, "the GPU to be freed", seconds=60)


def test_an_endless_stream_stays_just_ahead_of_its_reader(engine, tmp_path):
    def make(number):
        (tmp_path / str(number)).touch()
        return [number] * 10_000

    stream = streamed(make, itertools.count(), tasks=1)
    for number in range(5):
        assert next(stream)[0] == number
    time.sleep(1.5)
    stream.close()
    assert 5 <= len(list(tmp_path.iterdir())) <= 12


def test_a_stream_that_waits_for_its_reader_leaves_the_interpreter_alone(engine, monkeypatch):
    rounds, step = [], StreamingExecutor._scheduling_loop_step
    monkeypatch.setattr(StreamingExecutor, "_scheduling_loop_step", lambda *a: rounds.append(1) or step(*a))
    stream = streamed(lambda number: [number] * 10_000, itertools.count(), tasks=1)
    assert [next(stream)[0] for _ in range(3)] == [0, 1, 2]
    before, started = len(rounds), time.monotonic()
    time.sleep(2)
    # A spinning scheduler makes hundreds of rounds a second. A slow machine only makes fewer.
    assert 0 < len(rounds) - before < 20 + 25 * (time.monotonic() - started)
    stream.close()


def test_sessions_nest_and_refuse_what_can_never_fit(engine):
    with engine_for(ScalingConfig(engine="ray"), 0):
        pass
    for scaling in ({"workers": 5}, {"threads": 3}, {"use_gpu": True, "workers": 2}):
        with pytest.raises(InputError, match="can never fit: Ray has 4 CPUs and 1 GPUs"):
            engine_for(ScalingConfig(engine="ray", **scaling), 0).__enter__()
    assert ray.is_initialized()


def test_workers_that_hold_every_cpu_get_their_batches_and_obey_the_observer(engine, tmp_path):
    class Enough(Exception):
        pass

    job = toy_job(tmp_path / "ray", epochs=50, **SPREAD)
    seen = []

    def observer(at):
        if at.scores:
            seen.append((at.stage, at.epoch))
        if at.stage == "second" and at.scores:
            raise Enough
        return at.scores and at.epoch == 2

    with pytest.raises(Enough):
        engine.fit(job, observer)
    assert seen == [("first", 1), ("first", 2), ("second", 1)]
    wait_until(all_cpus_are_free, "the workers' CPUs to be freed", seconds=60)
    ranks, makers = noted(job, "train"), noted(job, "fetch")
    assert len(ranks) == len({node for node, _ in ranks}) == 2, "one launch, with a rank on each node"
    assert makers and not set(makers) & set(ranks), "batches are made in Ray Data's tasks"


def test_one_ranks_error_ends_the_run_without_a_restart(engine, tmp_path):
    job = toy_job(tmp_path, failing_rank=1, **SPREAD)
    with pytest.raises(LccfError, match=r"^rank 1 gives up$"):
        engine.fit(job, lambda at: None)
    assert len(noted(job, "train")) == 2
    wait_until(all_cpus_are_free, "the workers' CPUs to be freed", seconds=60)


def test_a_finished_job_launches_nothing(engine, tmp_path, capsys):
    job = toy_job(tmp_path)
    LocalEngine().fit(job, lambda at: None)
    engine.fit(job, lambda at: sys.exit("trained again"))
    assert "Training with" not in capsys.readouterr().err


@pytest.mark.exhaustive
def test_one_ray_worker_started_from_a_task_gives_the_local_result(engine, tmp_path):
    local, remote = toy_job(tmp_path / "local"), toy_job(tmp_path / "ray", engine="ray")

    @ray.remote(num_cpus=0)
    def trial():
        with engine_for(remote.config.scaling, 0) as nested:
            nested.fit(remote, lambda at: None)
            return list(nested.map(abs, [-1, -2], "nested"))

    assert ray.get(trial.remote()) == [1, 2]
    LocalEngine().fit(local, lambda at: None)
    for stage, weights in local.weights().items():
        assert remote.weights()[stage].read_bytes() == weights.read_bytes()
