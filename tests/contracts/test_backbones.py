"""What every backbone must do, a user's own included."""

import pytest
import torch

import lightning_ccf
from lightning_ccf.core.tensors import to_device
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.nn.model import RecommenderModel
from tests.recommenders import module_and_batches, train_tiny

CUSTOM = "tests.custom_backbone:Convolved"
CONSTRAINTS = [
    {"constraint.name": "continuous", "constraint.gap": "probability"},
    {"constraint.name": "discrete", "constraint.rule": "keep_one", "constraint.gap": "score"},
    {"constraint.name": "discrete", "constraint.rule": "delete_one"},
    {"constraint.name": "discrete", "constraint.rule": "replace_random"},
    {"constraint.name": "discrete", "constraint.rule": "replace_nearest"},
]
pytestmark = pytest.mark.parametrize("name", [*BACKBONES.names, CUSTOM])


def states_of(name, vectors, signs):
    torch.manual_seed(0)
    backbone = RecommenderModel(BackboneConfig(name=name, dim=8, max_history=6), 1).backbone.eval()
    return backbone.encode(backbone.embed(vectors, signs))


@pytest.fixture
def events():
    generator = torch.Generator().manual_seed(1)
    return torch.randn(3, 6, 8, generator=generator) / 3, torch.randn(3, 6, generator=generator).sign()


def test_no_position_sees_a_later_event(name, events):
    vectors, signs = events
    whole = states_of(name, vectors, signs)
    for length in range(1, 6):
        torch.testing.assert_close(states_of(name, vectors[:, :length], signs[:, :length]), whole[:, :length])


def test_a_state_reads_its_own_and_earlier_events_of_one_user(name, events):
    vectors, signs = events
    changed = vectors.clone()
    changed[0, 2] = 0.5
    moved = (states_of(name, changed, signs) - states_of(name, vectors, signs)).abs().amax(-1) > 1e-6
    assert moved[0, 2:4].all()
    assert not moved[0, :2].any()
    assert not moved[1:].any()


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=lambda c: c.get("constraint.rule", "continuous"))
def test_every_constraint_pulls_on_the_weights(name, constraint, prepared_log, tmp_path):
    settings = {"backbone.name": name, "constraint.epsilon": 0, "constraint.n": 2, **constraint}
    module, batches = module_and_batches(prepared_log, tmp_path, settings)
    terms = module.terms(batches[0])
    (pull,) = torch.autograd.grad(terms["penalty"].total, module.model.table, retain_graph=True)
    assert torch.isfinite(pull).all()
    assert pull.abs().sum() > 0
    module.training_step(batches[0]).backward()
    # DDP fails on a parameter that a step leaves out.
    assert [
        key for key, value in module.named_parameters() if value.requires_grad and value.grad is None
    ] == []


def test_an_unchanged_history_has_no_gap_under_dropout(name, prepared_log, tmp_path):
    settings = {
        "backbone.name": name,
        "backbone.dropout": 0.5,
        "constraint.name": "continuous",
        "constraint.n": 2,
    }
    module, batches = module_and_batches(prepared_log, tmp_path, settings | {"constraint.radius": 1e-9})
    module.training_step(batches[0])
    assert module.term_means()["gap"] < 1e-5


@pytest.mark.parametrize("loss", ["softmax", "sampled_softmax", "pairwise", "pointwise"])
def test_every_loss_falls(name, loss, prepared_log, tmp_path):
    module, batches = module_and_batches(prepared_log, tmp_path, {"backbone.name": name, "loss.name": loss})
    optimizer, seen = module.configure_optimizers(), []
    for _ in range(6):
        optimizer.zero_grad()
        seen.append(module.training_step(batches[0]))
        seen[-1].backward()
        optimizer.step()
    assert seen[-1] < seen[0]


@pytest.mark.parametrize("constraint", CONSTRAINTS[:3], ids=["continuous", "keep_one", "delete_one"])
def test_a_step_stays_on_its_device(name, constraint, prepared_log, tmp_path):
    """On `meta`, a tensor made on the CPU fails, and so does reading a value, which would stall a GPU."""
    settings = {
        "backbone.name": name,
        "loss.name": "sampled_softmax",
        "train.sparse_items": True,
        **constraint,
    }
    module, batches = module_and_batches(prepared_log, tmp_path, settings | {"constraint.adaptive": True})
    loss = module.to("meta").training_step(to_device(batches[0], "meta"))
    loss.backward()
    module.on_after_backward()
    assert loss.device.type == "meta"


def test_a_saved_model_scores_as_it_did_in_training(name, prepared_log, tmp_path):
    table = train_tiny(prepared_log, tmp_path, {"backbone.name": name, "train.max_epochs": 1})
    logged = (tmp_path / "logs/base/metrics.csv").read_text().splitlines()
    in_training = dict(zip(logged[0].split(","), logged[1].split(","), strict=True))["validation/ndcg@10"]
    assert table.loc["ndcg@10", "validation"] == pytest.approx(float(in_training))
    assert len(lightning_ccf.load(tmp_path, trust_code=True).recommend("u1", k=3)) == 3
