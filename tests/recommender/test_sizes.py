import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.network.batching.sizing import StepSize
from lightning_ccf.recommender.network.first_vectors import neighbour_vectors
from lightning_ccf.recommender.network.sizes import with_sizes
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for

ALONE = {"constraint.name": "none", "ranker.signals": False, "evaluation.probe_users": 0}


def sized(events, users, items, **keys):
    log = SimpleNamespace(
        manifest={"splits": {"train": {"events": events, "users": users}}}, trained_items=items
    )
    config = with_sizes(load_config("recommender", keys), log)
    backbone = config.backbone
    return backbone.dim, backbone.layers, backbone.max_history, backbone.dropout, config.train.learning_rate


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ((98_000, 943, 1682), (64, 2, 50, 0.4, 0.01)),
        ((154_000, 22_363, 12_068), (128, 1, 50, 0.5, 0.01)),
        ((988_000, 6040, 3700), (128, 2, 100, 0.2, 0.003)),
        ((8_000_000, 500_000, 820_000), (64, 2, 50, 0.5, 0.005)),
    ],
)
def test_sizes_are_those_of_the_manual(log, expected):
    assert sized(*log) == expected


def test_given_keys_win_and_other_backbones_keep_one_size():
    log = (988_000, 6040, 3700)
    assert sized(*log, **{"backbone.dropout": 0, "backbone.dim": 8}) == (8, 2, 100, 0, 0.003)
    assert sized(*log, **{"backbone.name": "stamp"}) == (64, 1, 50, 0.4, 0.005)


def test_the_rate_falls_over_the_last_third_of_a_stage_to_a_floor():
    rates = [StepSize(1, 0.01).rate_at(1, share_done) for share_done in (0, 2 / 3, 5 / 6, 0.999)]
    assert rates == pytest.approx([0.01, 0.01, 0.005, 0.0002])


def two_shops(length, users=200):
    """Even users keep to the items below 40, and odd ones to those from 40."""
    random, user = np.random.default_rng(0), np.repeat(np.arange(users), length)
    item = np.concatenate([random.choice(40, length, replace=False) for _ in range(users)]) + 40 * (user % 2)
    return pd.DataFrame({"user": user, "item": item, "time": 1.7e9 + random.permutation(len(user)) * 60})


def vectors_of(events, out):
    log = PreparedLog.open(
        lightning_ccf.prepare("recommender", {"data.split": "leave_one_out"}, data=events, out=out)
    )
    torch.manual_seed(0)
    items, vectors = neighbour_vectors(log, 4)
    return log.items()["id"].take(items.numpy()).to_numpy().astype(int), vectors


def test_items_that_come_together_start_alike_whatever_is_held_out(tmp_path):
    events = two_shops(12)
    ids, vectors = vectors_of(events, tmp_path / "first")
    same_shop, products = (ids < 40)[:, None] == (ids < 40), (vectors @ vectors.T).numpy()
    assert products[same_shop].mean() > 0.1 > -0.1 > products[~same_shop].mean()
    held_out = events.sort_values("time").groupby("user").tail(2).index
    events.loc[held_out, "item"] = (events.loc[held_out, "item"] + 40) % 80
    other_ids, others = vectors_of(events, tmp_path / "second")
    assert (ids == other_ids).all()
    assert torch.equal(vectors, others)


def test_a_model_keeps_its_shape_on_a_log_that_would_get_another(tmp_path):
    def layers(run):
        return json.loads((tmp_path / run / "model/manifest.json").read_text())["config"]["backbone"][
            "layers"
        ]

    keys = ALONE | {"train.max_epochs": 1, "train.catch_up_epochs": 0}
    lightning_ccf.train("recommender", keys, data=two_shops(30), out=tmp_path / "long")
    lightning_ccf.train("recommender", keys, data=two_shops(6), out=tmp_path / "short")
    warm = keys | {"train.warm_start": str(tmp_path / "long")}
    lightning_ccf.train("recommender", warm, data=two_shops(6), out=tmp_path / "warm")
    assert [layers(run) for run in ("long", "short", "warm")] == [2, 1, 2]
    two_shops(6).to_parquet(tmp_path / "short.parquet")
    scores = lightning_ccf.evaluate(tmp_path / "long", {"data.path": str(tmp_path / "short.parquet")})
    assert scores.attrs["test"]["ndcg@10"] > 0


def test_unset_epochs_differ_from_given_ones_only_in_their_last_third(tmp_path):
    def losses(name, keys):
        keys = ALONE | {"backbone.dim": 4, "train.catch_up_epochs": 0, "train.patience": 50} | keys
        lightning_ccf.train("recommender", keys, data=two_shops(6, users=40), out=tmp_path / name)
        curve = json.loads((tmp_path / name / "checkpoints/base/result.json").read_text())["curve"]
        return [epoch["train/ranking_loss"] for epoch in curve]

    falling, flat = losses("unset", {}), losses("given", {"train.max_epochs": 50})
    assert len(falling) == len(flat) == 50
    assert falling[:34] == flat[:34]
    assert falling[-1] != flat[-1]


def test_the_rate_falls_by_epochs_in_a_run_that_goes_on_with_larger_steps(tmp_path):
    """More workers take larger steps, and so fewer of them."""
    data = lightning_ccf.prepare("recommender", data=two_shops(6, users=40), out=tmp_path / "data")
    keys = ALONE | {"data.path": data, "backbone.dim": 4, "train.catch_up_epochs": 0, "train.patience": 50}

    def fit(batch_size, last_epoch):
        def observe(progress):
            if progress.epoch > last_epoch:
                raise InterruptedError

        task = task_for(load_config("recommender", keys | {"train.batch_size": batch_size}))
        LocalEngine().fit(FitJob.of(task, Location.of(data), Location.of(tmp_path / "run")), observe)

    with pytest.raises(InterruptedError):
        fit(8, last_epoch=20)
    rates = []
    with register_optimizer_step_post_hook(lambda adam, *_: rates.append(adam.param_groups[0]["lr"])):
        fit(1000, last_epoch=50)
    assert rates[-25:] == pytest.approx([0.01 * min(1, 3 * (1 - done / 50)) for done in range(25, 50)])
