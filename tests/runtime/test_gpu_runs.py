"""Whole runs of the default models on one GPU and on two, and the faults that these tests must catch."""

import pandas as pd
import pytest
import torch

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.backbones.gated import Gated
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for
from tests import forecasters
from tests.gloo import fit_on_these_ranks, on_ranks
from tests.recommenders import train_tiny

pytestmark = pytest.mark.gpu
ON_GPU = {"scaling.use_gpu": True}
# For the next event any gain keeps the network, so that its constraints and catch-ups run too.
SHORT = {"train.max_epochs": 3, "train.catch_up_epochs": 1, "backbone.dim": 16, "ranker.horizon": "next"}
SHARDED = {"loss.name": "in_batch_softmax", "train.shard_items": True}
REPLICATED = {"loss.name": "sampled_softmax", "train.sparse_items": True, "train.shard_items": False}
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.fixture
def network_is_served(monkeypatch):
    for module in ("network.catch_up", "stages"):
        monkeypatch.setattr(f"lightning_ccf.recommender.{module}.adds", lambda scores: True)


def test_the_default_recommender_trains_updates_and_serves_as_on_the_cpu(
    network_is_served, simulated, tmp_path
):
    events = pd.read_parquet(simulated["data.path"]).sort_values("timestamp")
    old, new = events[:-200], events[-200:]
    trained = lightning_ccf.train("recommender", SHORT | ON_GPU, data=old, out=tmp_path / "run")
    assert {"ranker", "base", "candidate", "with-test"} <= set(trained.attrs["stages"])
    assert lightning_ccf.evaluate(tmp_path / "run")["test"]["ndcg@10"] == pytest.approx(
        trained["test"]["ndcg@10"], abs=0.005
    )
    lightning_ccf.update(tmp_path / "run", ON_GPU, data=new, out=tmp_path / "next")
    on_gpu, on_cpu = (
        lightning_ccf.recommend(tmp_path / "next", {"scaling.use_gpu": gpu}, all_users=True)
        for gpu in (True, False)
    )
    assert (on_gpu["item"] == on_cpu["item"]).mean() > 0.95


def fit_with_a_served_network(job):
    from lightning_ccf.recommender import stages
    from lightning_ccf.recommender.network import catch_up

    stages.adds = catch_up.adds = lambda scores: True
    fit_on_these_ranks(job)


def curves_of_two_ranks(task, settings, prepared, out, on_gpus):
    config = load_config(task, settings | {"data.path": prepared, "scaling.use_gpu": on_gpus})
    job = FitJob.of(task_for(config), Location.of(prepared), Location.of(out))
    job.lay_groundwork(LocalEngine())
    on_ranks(2, fit_with_a_served_network, job, on_gpus=on_gpus, timeout=500)
    return {name: result["curve"][-1] for name, result in job.results().items()}


@two_gpus
@pytest.mark.parametrize("table", [{}, SHARDED, REPLICATED], ids=["dense", "sharded", "replicated"])
def test_two_gpus_train_the_default_recommender_as_two_cpus_do(
    table, network_is_served, prepared_log, tmp_path
):
    cpus, gpus = (
        curves_of_two_ranks("recommender", SHORT | table, prepared_log, tmp_path / str(gpu), gpu)
        for gpu in (False, True)
    )
    assert {"ranker", "base", "candidate", "with-test"} <= set(gpus)
    for stage, loss in (("ranker", "train/list_loss"), ("base", "train/ranking_loss")):
        assert gpus[stage][loss] == pytest.approx(cpus[stage][loss], rel=0.03)


@two_gpus
def test_two_gpus_train_the_forecaster_as_two_cpus_do(tmp_path):
    _, prepared = forecasters.task_on(forecasters.mixed_table(), tmp_path)
    cpus, gpus = (
        curves_of_two_ranks("forecaster", forecasters.TINY, str(prepared), tmp_path / str(gpu), gpu)
        for gpu in (False, True)
    )
    stage = next(iter(cpus))
    assert gpus[stage]["validation/loss"] == pytest.approx(cpus[stage]["validation/loss"], abs=0.1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda states: states + torch.zeros(states.shape[-1]), "device"),
        (lambda states: states + states.detach().float().numpy().mean(), "(?i)numpy"),
    ],
    ids=["a tensor left on the CPU", "NumPy on the GPU"],
)
def test_a_fault_that_only_a_gpu_shows_is_caught(fault, message, prepared_log, tmp_path, monkeypatch):
    encode = Gated.encode
    monkeypatch.setattr(Gated, "encode", lambda self, events: fault(encode(self, events)))
    settings = {"backbone.name": "gated", "train.max_epochs": 1}
    train_tiny(prepared_log, tmp_path / "cpu", settings)
    with pytest.raises((RuntimeError, TypeError), match=message):
        train_tiny(prepared_log, tmp_path / "gpu", settings | ON_GPU)


def test_a_forbidden_wait_for_the_gpu_is_caught():
    total = torch.ones(3, device="cuda").sum()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match=r"waits|synchroniz"):
            total.item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def sums_on_the_gpu_only():
    total = torch.ones(1, device="cuda")
    torch.distributed.all_reduce(total)
    with pytest.raises(RuntimeError):
        torch.distributed.all_reduce(torch.ones(1))
    return total.device.index, total.item()


@two_gpus
def test_an_exchange_of_a_tensor_on_the_cpu_is_caught():
    assert on_ranks(2, sums_on_the_gpu_only, on_gpus=True) == [(0, 2), (1, 2)]
