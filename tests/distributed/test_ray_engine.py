"""The Ray engine on a cluster of two nodes, with functions and stages that cost nothing."""

import os
import sys
import time

import numpy as np
import psutil
import pyarrow as pa
import pytest
import ray
import ray.data
import ray.train
import torch
from ray.data._internal.execution.streaming_executor import StreamingExecutor

from lightning_ccf import InputError, LccfError
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import WorkersLostError
from lightning_ccf.core.pipeline import DataStep, Pipeline
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Noted
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.runtime.ray import data
from lightning_ccf.runtime.ray.resources import Needs
from lightning_ccf.runtime.ray.streams import BatchStream
from lightning_ccf.search.comparison.arms import side_by_side
from tests.distributed.clusters import is_named, wait_until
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


def test_rows_come_back_as_the_blocks_of_the_data_set(engine, monkeypatch):
    def rows(count):
        return Noted(pa.table({"n": pa.array(range(count), pa.int8())}), f"{count} rows")

    blocks, blocks_of = [], data.blocks_of
    monkeypatch.setattr(data, "blocks_of", lambda *a: (blocks.append(b) or b for b in blocks_of(*a)))
    assert list(engine.map(rows, [3, 0, 1], "rows")) == [rows(3), rows(0), rows(1)]
    assert blocks[0]["n"].to_pylist() == [0, 1, 2]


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


def test_a_comparisons_runs_ask_for_every_gpu_of_the_cluster(engine, monkeypatch):
    """The cluster declares one GPU, so it is told of three, and only the request is looked at."""

    def asked(*arguments, compute, **options):
        raise LookupError(compute.max_size)

    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 4, "GPU": 3})
    monkeypatch.setattr(ray.data, "read_datasource", asked)
    with pytest.raises(LookupError, match=r"^3$"):
        next(side_by_side(abs, range(5), ScalingConfig(use_gpu=True), engine))


def test_an_endless_stream_stays_just_ahead_of_its_reader(engine, tmp_path):
    def make(number):
        (tmp_path / str(number)).touch()
        return [np.full(10_000, number)]

    stream = BatchStream("endless", tasks=1)(make, iter(range(100)))
    for number in range(5):
        assert next(stream)[0][0] == number
    time.sleep(1.5)
    stream.close()
    assert 5 <= len(list(tmp_path.iterdir())) <= 12


def test_a_stream_that_waits_for_its_reader_leaves_the_interpreter_alone(engine, monkeypatch):
    rounds, step = [], StreamingExecutor._scheduling_loop_step
    monkeypatch.setattr(StreamingExecutor, "_scheduling_loop_step", lambda *a: rounds.append(1) or step(*a))
    stream = BatchStream("waiting", tasks=1)(lambda number: [np.full(10_000, number)], iter(range(100)))
    assert [next(stream)[0][0] for _ in range(3)] == [0, 1, 2]
    before, started = len(rounds), time.monotonic()
    time.sleep(2)
    # A spinning scheduler makes hundreds of rounds a second. A slow machine only makes fewer.
    assert 0 < len(rounds) - before < 20 + 25 * (time.monotonic() - started)
    stream.close()


def test_a_pipeline_runs_where_it_is_told_and_its_model_step_on_an_actor(engine, tmp_path):
    def place(pieces):
        context = ray.get_runtime_context()
        if pieces[0]["number"] == 4:
            raise InputError("four will not do")
        return [piece | {"node": context.get_node_id(), "actor": context.get_actor_id()} for piece in pieces]

    def read(numbers):
        return [{"number": np.array(numbers[0]), "part": np.arange(size)} for size in (2, 3)]

    other = next(
        node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Labels"].get("role") == "b"
    )
    pipeline = Pipeline([DataStep("read", read), DataStep("select", place, holds_model=True)])
    stats = Location.of(tmp_path / "stats")
    stream = BatchStream("placed", 1, Needs({"CPU": 1}, {"role": "b"}), stats)(pipeline, iter(range(20)))
    made = [next(stream) for _ in range(4)]
    with pytest.raises(InputError, match=r"^four will not do$"):
        next(stream)
    assert [[len(piece["part"]) for piece in pieces] for pieces in made] == [[2, 3]] * 4
    assert [(int(first["number"]), first["node"]) for first, _ in made] == [(n, other) for n in range(4)]
    (actor,) = {first["actor"] for first, _ in made[1:]}
    assert actor is not None
    assert "MapBatches(read)" in stats.read_bytes().decode()
    wait_until(all_cpus_are_free, "the actor's CPU to be freed", seconds=60)


def test_only_the_step_that_holds_the_model_reserves_a_gpu(engine):
    def note(pieces):
        here = [len(ray.get_gpu_ids()), ray.get_runtime_context().get_actor_id() is not None]
        return [[*piece, np.array(here)] for piece in pieces]

    def read(numbers):
        # The pieces of a range need not have the same columns.
        return note([[np.array([numbers[0], place], kind)] for place, kind in enumerate("iff")])

    def select(pieces):
        if any(piece[0].tolist() == [3, 1] for piece in pieces):
            raise InputError("the second piece will not do")
        return note(pieces)

    steps = [DataStep("read", read), DataStep("select", select, holds_model=True), DataStep("make", note)]
    stream = BatchStream("on_gpu", 1, Needs({"GPU": 0.5}, {}))(Pipeline(steps), iter(range(4)))
    for number in range(3):
        noted_by_each = [[[number, place], [0, 0], [1, 1], [0, 0]] for place in range(3)]
        assert np.array(next(stream)).tolist() == noted_by_each
    with pytest.raises(InputError, match="second piece"):
        next(stream)
    wait_until(lambda: ray.available_resources().get("GPU") == 1, "the GPU to be freed", seconds=60)


def test_sessions_nest_and_refuse_what_can_never_fit(engine):
    with engine_for(ScalingConfig(engine="ray"), 0):
        pass
    for scaling in ({"workers": 5}, {"threads": 3}, {"use_gpu": True, "workers": 2}):
        with pytest.raises(InputError, match="can never fit: Ray has 4 CPUs and 1 GPUs"):
            engine_for(ScalingConfig(engine="ray", **scaling), 0).__enter__()
    with pytest.raises(InputError, match=r"could never be made.* a node with role=c"):
        engine_for(ScalingConfig(engine="ray", data_nodes="role=c"), 0).__enter__()
    assert ray.is_initialized()


def test_workers_with_no_cpu_to_spare_make_their_own_batches(engine, tmp_path):
    engine.fit(job := toy_job(tmp_path, epochs=2, **SPREAD), lambda at: None)
    assert set(noted(job, "fetch")) == set(noted(job, "train"))
    assert len(noted(job, "train")) == 2


def test_workers_that_hold_every_cpu_get_their_batches_and_obey_the_observer(engine, tmp_path):
    class Enough(Exception):
        pass

    job = toy_job(tmp_path / "ray", epochs=50, **SPREAD, data_tasks=1)
    (notes := job.out / "checkpoints/notes.txt").write_bytes(b"A user's own file")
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
    assert notes.exists()
    wait_until(all_cpus_are_free, "the workers' CPUs to be freed", seconds=60)
    ranks, makers = noted(job, "train"), noted(job, "fetch")
    assert len(ranks) == len({node for node, _ in ranks}) == 2, "one launch, with a rank on each node"
    assert set(makers) - set(ranks), "batches are made in Ray Data's tasks"
    reported = ray.train.Result.from_path(tmp_path / "ray/checkpoints")
    assert reported.metrics_dataframe[["stage", "epoch", "workers"]].values.tolist()[:2] == [
        ["first", 1, 2],
        ["first", 2, 2],
    ]
    first, scores = reported.best_checkpoints[0]
    assert os.path.exists(f"{first.path}/best.safetensors")
    assert (
        scores["validation/error"]
        == (job.folder(job.stages[0]) / "result.json").read_json()["curve"][0]["validation/error"]
    )


@pytest.mark.parametrize(
    "failure",
    [torch.OutOfMemoryError("no room"), pytest.param(LccfError("no room"), marks=pytest.mark.exhaustive)],
    ids=lambda failure: type(failure).__name__,
)
def test_one_ranks_error_is_raised_as_itself_without_a_restart(engine, failure, tmp_path, capsys):
    job = toy_job(tmp_path, failure=failure, **SPREAD)
    with pytest.raises(type(failure)) as raised:
        engine.fit(job, lambda at: None)
    assert str(raised.value) == "no room"
    assert "no room" not in "".join(getattr(raised.value, "__notes__", ()))
    assert "lost" not in capsys.readouterr().err
    assert len(noted(job, "train")) == 2
    assert "the last words" in (tmp_path / "logs/workers/rank1.log").read_text()
    wait_until(all_cpus_are_free, "the workers' CPUs to be freed", seconds=60)


def test_a_worker_that_keeps_dying_ends_the_run_with_its_last_words(engine, tmp_path):
    job = toy_job(tmp_path, failure=SystemExit(), max_failures=0, **SPREAD)
    with pytest.raises(WorkersLostError, match=r"(?s)rank 1.*the last words of rank 1"):
        engine.fit(job, lambda at: None)


def test_a_run_goes_on_when_trains_own_controller_dies(engine, ray_cluster, tmp_path, capsys):
    def observer(at):
        if at.scores and not killed:
            processes = psutil.Process(ray_cluster.nodes[0].process.pid).children(recursive=True)
            killed.extend(each for each in processes if is_named(each, "ray::TrainController"))
            killed[0].kill()

    killed, job = [], toy_job(tmp_path, **SPREAD)
    engine.fit(job, observer)
    assert job.has_ended and capsys.readouterr().err.count("Starting again from the last checkpoint") == 1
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
