"""The GPU code paths that need no Ray."""

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import to_device
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS, fit_stages
from lightning_ccf.runtime.lightning.prefetch import prefetching
from lightning_ccf.tasks import load_config, task_for
from tests.recommenders import TINY, module_and_batches, train_tiny

pytestmark = pytest.mark.gpu
SPARSE = {"loss.name": "sampled_softmax", "train.sparse_items": True}


@pytest.mark.parametrize("backbone", BACKBONES.names)
@pytest.mark.parametrize(
    "settings",
    [
        {"constraint.name": "discrete"},
        {"constraint.name": "continuous", **SPARSE},
        {"loss.name": "in_batch_softmax"},
    ],
)
def test_a_bf16_step_never_waits_for_the_device_and_agrees_with_the_cpu(
    backbone, settings, prepared_log, tmp_path
):
    settings = settings | {"backbone.name": backbone, "backbone.dim": 16, "constraint.adaptive": True}
    module, batches = module_and_batches(prepared_log, tmp_path, settings)
    expected = module.training_step(batches[0]).item()
    module.term_totals = None
    optimizer, losses = module.cuda().configure_optimizers(), []
    try:
        for batch in [to_device(batch, "cpu", pin=True) for batch in batches[:3]]:
            with torch.autocast("cuda", torch.bfloat16):
                losses.append(module.training_step(to_device(batch, "cuda")))
            optimizer.zero_grad()
            losses[-1].backward()
            module.on_after_backward()
            optimizer.step()
            # The first step may wait while libraries start.
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[0].dtype == torch.float32
    assert losses[0].item() == pytest.approx(expected, rel=0.03)


@pytest.mark.real_gpu
@pytest.mark.parametrize("backbone", ["gated", "hybrid", "hstu"])
@pytest.mark.parametrize("mode", [True, "graphs"])
def test_a_compiled_run_trains_as_a_plain_one_does(mode, backbone, prepared_log, tmp_path):
    settings = SPARSE | {"scaling.use_gpu": True, "constraint.name": "discrete", "backbone.name": backbone}
    plain, compiled = (
        train_tiny(prepared_log, tmp_path / str(each), settings | {"train.compile": each})
        for each in (False, mode)
    )
    assert compiled["test"]["ndcg@10"] == pytest.approx(plain["test"]["ndcg@10"], abs=0.02)


def test_items_that_stay_on_the_host_rank_as_on_the_device(recommender_run, monkeypatch):
    whole = lightning_ccf.recommend(recommender_run, {"scaling.use_gpu": True}, all_users=True)
    monkeypatch.setattr("lightning_ccf.recommender.network.host_rows._crowds", lambda *_: True)
    parts = lightning_ccf.recommend(recommender_run, {"scaling.use_gpu": True}, all_users=True)
    assert (parts["item"] == whole["item"]).mean() > 0.99


def test_prefetched_batches_are_pinned():
    ((batch,),) = prefetching(map, gpu=0)(lambda _: [{"values": torch.ones(3).numpy()}], iter([None]))
    assert batch["values"].is_pinned()


def test_a_model_from_the_gpu_scores_the_same_on_the_cpu(simulated, tmp_path):
    settings = TINY | simulated | {"scaling.use_gpu": True, "constraint.name": "discrete"}
    settings |= {"evaluation.candidates": "catalogue", "evaluation.do_alpha": 0.5}
    trained = lightning_ccf.train("recommender", settings, out=tmp_path)
    assert lightning_ccf.evaluate(tmp_path)["test"].tolist() == pytest.approx(
        trained["test"].tolist(), abs=0.01, nan_ok=True
    )
    on_gpu, on_cpu = (
        lightning_ccf.recommend(tmp_path, {"scaling.use_gpu": gpu}, all_users=True) for gpu in (True, False)
    )
    assert (on_gpu["item"] == on_cpu["item"]).mean() > 0.95


def test_one_nccl_rank_trains_as_a_plain_process_does(prepared_log, tmp_path, monkeypatch):
    settings = SPARSE | {"scaling.use_gpu": True, "constraint.name": "discrete"}
    train_tiny(prepared_log, tmp_path / "plain", settings)
    task = task_for(load_config("recommender", TINY | settings | {"data.path": prepared_log}))
    plain, job = (
        FitJob(task.config, task.stages(Location.of(prepared_log)), Location.of(tmp_path / n))
        for n in ("plain", "nccl")
    )
    for name, value in {"LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        fit_stages(
            job,
            lambda at: None,
            cluster=lambda: {
                "devices": 1,
                "strategy": DDPStrategy(**DDP_OPTIONS),
                "plugins": [LightningEnvironment()],
            },
        )
    finally:
        dist.destroy_process_group()
    losses = [
        [row["train/ranking_loss"] for row in each.results()["constrained"]["curve"]] for each in (plain, job)
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
