"""The ranker as a stage: on several ranks, and when it is interrupted."""

import pytest
import pytorch_lightning as pl
import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch.utils.data import DataLoader

from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.ranking.features import Names
from lightning_ccf.recommender.ranking.ranker import Ranker, list_loss
from lightning_ccf.recommender.ranking.training.module import RankerModule
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.lightning import stage_control
from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS, fit_stages
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.tensor_file import read_tensors
from tests.gloo import on_ranks
from tests.recommender.ranker.logs import prepared_task
from tests.recommenders import same_weights

# The first rank has few lists with large gains, and the second many with small ones.
SHARES = (slice(3), slice(3, 10))


def ranker_and_batch():
    torch.manual_seed(0)
    ranker = Ranker(Names(["events", "is_new"], ["popularity", "ease", "first_stage"]))
    # At 0, as it starts, the last layer would pass no gradient down.
    torch.nn.init.normal_(ranker.last)
    gains = (
        torch.rand(10, 6) * torch.tensor([1, 0, 0, 1, 0, 0]) * torch.tensor([0.9] * 3 + [0.1] * 7)[:, None]
    )
    batch = {"users": torch.randn(10, 2), "items": torch.randn(10, 6, 3).half(), "noise": torch.randn(10, 2)}
    return ranker, batch | {"gains": gains, "log_weights": torch.rand(10, 6)}


class Gradients(pl.Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.found = {name: each.grad.clone() for name, each in module.model.named_parameters()}


def gradients_of_this_rank():
    """With the gains summed within the step, and then with their sum agreed on before it."""
    found = []
    for agrees in (False, True):
        ranker, batch = ranker_and_batch()
        own = {name: each[SHARES[dist.get_rank()]] for name, each in batch.items()} | {"seed": 0}
        module, gradients = RankerModule(ranker, TrainConfig(), 1), Gradients()
        if agrees:
            module.agree_on([own])
        pl.Trainer(
            accelerator="cpu",
            devices=2,
            strategy=DDPStrategy(**DDP_OPTIONS),
            plugins=[LightningEnvironment()],
            callbacks=[gradients],
            max_steps=1,
            limit_val_batches=0,
            barebones=True,
            use_distributed_sampler=False,
        ).fit(module, DataLoader([own], batch_size=None))
        found.append(gradients.found)
    return found


def test_two_ranks_give_the_gradient_of_the_whole_batch():
    ranker, batch = ranker_and_batch()
    scores = ranker.counts(batch["users"], batch["items"].float(), batch["noise"])
    (list_loss(scores, batch["gains"], batch["log_weights"]) / batch["gains"].sum()).backward()
    expected = {name: each.grad for name, each in ranker.named_parameters()}
    assert all(each.abs().max() > 1e-3 for each in expected.values())
    for rank in on_ranks(2, gradients_of_this_rank):
        for found in rank:
            torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_an_interrupted_ranker_ends_as_an_undisturbed_one(shop_events, tmp_path, monkeypatch):
    task, prepared = prepared_task(shop_events, tmp_path, {"train.checkpoint_seconds": 1e-9})
    counting = task.groundwork(prepared)

    def job(name):
        made = FitJob(task.config, counting.stages[:1], Location.of(tmp_path / name), groundwork=counting)
        made.lay_groundwork(LocalEngine())
        return made

    def interrupt(at):
        if (at.epoch, at.step) == (3, 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(stage_control, "_SECONDS_BETWEEN_UPDATES", 0)
    whole, resumed = job("whole"), job("resumed")
    fit_stages(whole, lambda at: None)
    with pytest.raises(KeyboardInterrupt):
        fit_stages(resumed, interrupt)
    fit_stages(resumed, lambda at: None)
    result = resumed.results()["ranker"]
    assert result["resumed_from_step"] == 2 * result["steps"] // len(result["curve"]) + 2
    first, second = (read_tensors(each.weights()["ranker"])[0] for each in (whole, resumed))
    assert first["last"].any()
    assert same_weights(first, second)
