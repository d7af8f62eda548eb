"""What the constraint and the other options do to a whole run."""

import json

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch

import lightning_ccf
from lightning_ccf.recommender.network.row_adam import RowAdam
from tests.recommenders import TINY, module_and_batches, same_weights, train_tiny, weights_of


def curve(run, stage="constrained"):
    return pd.read_csv(run / "logs" / stage / "metrics.csv")


@pytest.mark.parametrize("name", ["discrete", "continuous"])
@pytest.mark.parametrize(("extra_stage", "sparse"), [(False, False), (True, False), (True, True)])
def test_weight_0_equals_no_constraint(name, extra_stage, sparse, prepared_log, tmp_path):
    shared = {"train.extra_stage": extra_stage, "constraint.start": "base" if extra_stage else "auto"}
    shared |= {"train.sparse_items": True, "loss.negatives": 16} if sparse else {}
    train_tiny(prepared_log, tmp_path / "none", shared)
    train_tiny(prepared_log, tmp_path / "zero", shared | {"constraint.name": name, "constraint.weight": 0})
    assert same_weights(weights_of(tmp_path / "none"), weights_of(tmp_path / "zero"))
    if extra_stage:
        assert curve(tmp_path / "zero")["train/gap"].min() > 0


@pytest.mark.parametrize("name", ["discrete", "continuous"])
def test_a_larger_weight_shrinks_the_gap(name, prepared_log, tmp_path):
    gaps = []
    for weight in (0.01, 1, 10):
        settings = {"constraint.name": name, "constraint.weight": weight, "constraint.epsilon": 0}
        train_tiny(prepared_log, tmp_path / str(weight), settings | {"train.max_epochs": 3})
        gaps.append(curve(tmp_path / str(weight))["train/gap"].iloc[-1])
    assert gaps[0] > gaps[1] > gaps[2]


@pytest.mark.parametrize(("epsilon", "direction"), [(0, 1), (50, -1)])
def test_the_adaptive_weight_follows_the_violation(epsilon, direction, prepared_log, tmp_path):
    settings = {"constraint.name": "continuous", "constraint.adaptive": True, "constraint.epsilon": epsilon}
    module, batches = module_and_batches(prepared_log, tmp_path, settings | {"constraint.weight": 0.3})
    module.training_step(batches[0]).backward()
    expected = max(0, 0.3 + 0.01 * (module.term_means()["gap"] - epsilon))
    assert module.weight.item() == pytest.approx(expected)
    assert np.sign(module.weight.item() - 0.3) == direction


def test_counterfactuals_are_fresh_each_epoch_and_repeatable(prepared_log, recommender_run):
    settings = TINY | {"data.path": prepared_log, "constraint.name": "discrete", "train.batch_size": 9999}
    _, data = lightning_ccf.modules("recommender", settings, base=recommender_run)
    first, again, second = (
        data.feed.train_batches(data.sampler.row_ranges(epoch, 0)[0])[0] for epoch in (0, 0, 1)
    )
    np.testing.assert_array_equal(first.counterfactuals.events.items, again.counterfactuals.events.items)
    replaced = [
        np.sort(b.counterfactuals.events.items[b.counterfactuals.events.items != b.events.items]).tolist()
        for b in (first, second)
    ]
    assert replaced[0] != replaced[1]


def test_row_adam_is_adamw_on_each_rows_own_steps():
    torch.manual_seed(0)
    table = torch.randn(4, 3)
    rows = [torch.nn.Parameter(row.clone()) for row in table]
    reference = torch.optim.AdamW(rows, lr=0.1, weight_decay=0.2)
    optimizer = RowAdam(table.shape, weight_decay=0.2)
    for touched in ([0, 2], [2], [1, 2], [0]):
        gradient = torch.randn(len(touched), 3)
        optimizer.step(table, torch.tensor(touched), gradient, rate=0.1)
        reference.zero_grad()
        for row, part in zip(touched, gradient, strict=True):
            rows[row].grad = part
        reference.step()
    torch.testing.assert_close(table, torch.stack(rows).detach())


def test_sparse_rows_give_the_dense_gradient(simulated, tmp_path):
    keys = ("data.path", "data.positive_from", "data.item_features")
    prepared = lightning_ccf.prepare(
        "recommender", {key: simulated[key] for key in keys}, out=tmp_path / "data"
    )
    settings = {
        "loss.name": "sampled_softmax",
        "loss.negatives": 8,
        "constraint.name": "discrete",
        "train.batch_size": 4,
    }
    (dense, (batch, *_)), (sparse, (renumbered, *_)) = (
        module_and_batches(prepared, tmp_path, settings | {"train.sparse_items": each})
        for each in (False, True)
    )
    dense.training_step(batch).backward()
    sparse.training_step(renumbered).backward()
    before = sparse.model.table.clone()
    sparse.on_after_backward()
    # After one step, Adam's first moment is a tenth of the gradient.
    torch.testing.assert_close(sparse.row_adam.mean * 10, dense.model.table.grad)
    torch.testing.assert_close(sparse.model.feature_rows.grad, dense.model.feature_rows.grad)
    assert 0 < (sparse.model.table != before).any(1).sum() <= len(renumbered.touched.items) < len(before)


def test_features_place_an_item_that_no_event_has(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (user, f"{'ab'[user % 2]}{item}", time)
        for user in range(80)
        for time, item in enumerate(random.permutation(20)[:10])
    ]
    items = [f"{kind}{name}" for kind in "ab" for name in [*range(20), "_new"]]
    pd.DataFrame({"item": items, "kind": [item[0] for item in items]}).to_csv(
        tmp_path / "items.csv", index=False
    )
    settings = TINY | {
        "data.item_features": tmp_path / "items.csv",
        "train.max_epochs": 4,
        "train.batch_size": 8,
    }
    lightning_ccf.train(
        "recommender",
        settings,
        data=pd.DataFrame(rows, columns=["user", "item", "time"]),
        out=tmp_path / "run",
    )
    lists = lightning_ccf.load(tmp_path / "run").recommend([0, 1], k=1, items=["a_new", "b_new"])
    assert lists["item"].tolist() == ["a_new", "b_new"]


def test_a_warm_start_keeps_old_vectors_and_adds_new_ids(recommender_run, tmp_path):
    rows = [
        (user, item, 3 * user + time)
        for user in range(30)
        for time, item in enumerate(["i3", f"new{user % 3}", "i5"])
    ]
    settings = TINY | {"train.warm_start": recommender_run, "train.learning_rate": 1e-9}
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    lightning_ccf.train("recommender", settings, data=log, out=tmp_path / "next")
    old, new = (
        pd.read_parquet(lightning_ccf.export(run, out=tmp_path / name, onnx=False)[0]).set_index("item")
        for name, run in (("old", recommender_run), ("new", tmp_path / "next"))
    )
    assert set(new.index) - set(old.index) == {"new0", "new1", "new2"}
    np.testing.assert_allclose(np.stack(new.loc[old.index, "vector"]), np.stack(old["vector"]), atol=1e-6)
    with pytest.raises(lightning_ccf.InputError, match=r"backbone\.dim: was 8, now 16"):
        lightning_ccf.train("recommender", settings | {"backbone.dim": 16}, data=log, out=tmp_path / "wider")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_trainer_of_your_own_gives_the_same_model(prepared_log, tmp_path):
    settings = {"constraint.name": "continuous", "loss.name": "pairwise", "train.sparse_items": True}
    module, data = lightning_ccf.modules("recommender", TINY | settings | {"data.path": prepared_log})
    trainer = pl.Trainer(
        max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, enable_progress_bar=False
    )
    trainer.fit(module, datamodule=data)
    train_tiny(prepared_log, tmp_path / "run", settings)
    ours = json.loads((tmp_path / "run/checkpoints/constrained/result.json").read_text())["curve"][-1]
    for name in ("validation/ndcg@10", "train/penalty"):
        assert trainer.callback_metrics[name].item() == pytest.approx(ours[name])


@pytest.mark.parametrize(("split", "warned"), [("time", False), ("random", True)])
def test_a_warm_start_that_may_know_held_out_rows_is_told(
    split, warned, simulated, recommender_run, tmp_path, capsys
):
    settings = {"train.warm_start": recommender_run, "data.split": split, "train.max_epochs": 1}
    train_tiny(simulated["data.path"], tmp_path, settings)
    assert ("held out here" in " ".join(capsys.readouterr().err.split())) == warned


def test_a_backbones_infinite_mask_is_saved_as_it_is(prepared_log, tmp_path):
    settings = {"backbone.name": "tests.custom_backbone:Masked"}
    table = train_tiny(prepared_log, tmp_path, settings)
    assert table.loc["ndcg@10", "validation"] > 0
    assert weights_of(tmp_path)["backbone.mask"][0, 1] == -torch.inf
    assert (tmp_path / "checkpoints/base/best.safetensors").exists()
    with pytest.raises(lightning_ccf.InputError, match=r"backbone\.options\.reach: was None"):
        train_tiny(prepared_log, tmp_path, settings | {"backbone.options": {"reach": 2}})


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_your_own_trainers_checkpoint_loads(prepared_log, tmp_path):
    module, data = lightning_ccf.modules("recommender", TINY | {"data.path": prepared_log})
    trainer = pl.Trainer(
        max_epochs=1, accelerator="cpu", default_root_dir=tmp_path, enable_progress_bar=False
    )
    trainer.fit(module, datamodule=data)
    loaded = type(module).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert same_weights(loaded.saved_model.state_dict(), module.saved_model.state_dict())


def test_weight_decay_spares_warm_started_items_that_the_new_log_lacks(recommender_run, tmp_path):
    rows = [
        (user, item, 3 * user + time) for user in range(30) for time, item in enumerate(["i3", "i4", "i5"])
    ]
    settings = TINY | {"train.warm_start": recommender_run, "train.weight_decay": 5, "train.batch_size": 2}
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    lightning_ccf.train("recommender", settings, data=log, out=tmp_path)
    old, new = (lightning_ccf.load(run).scorer for run in (recommender_run, tmp_path))
    torch.testing.assert_close(*(each.rows[each.catalogue.indices(["i7", "i8"])] for each in (old, new)))
