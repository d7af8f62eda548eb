"""Every backbone keeps the contracts that `lightning_ccf.testing` exports, with every loss and constraint."""

import pytest

import lightning_ccf
from lightning_ccf import testing
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.network.losses.config import LOSSES
from tests.recommenders import train_tiny

CONSTRAINTS = [
    ("continuous", {"constraint.gap": "probability"}),
    ("discrete", {"constraint.rule": "keep_one"}),
    ("discrete", {"constraint.rule": "delete_one", "constraint.gap": "margin"}),
    ("discrete", {"constraint.rule": "replace_random", "constraint.gap": "margin"}),
    ("discrete", {"constraint.rule": "replace_nearest", "constraint.gap": "margin"}),
]
pytestmark = pytest.mark.parametrize(
    "name", [*BACKBONES.names, "tests.custom_backbone:Convolved", "tests.custom_backbone:OwnEmbedding"]
)


def test_the_backbones_contract(name):
    testing.check_backbone(name)


def test_every_constraint_pulls_on_the_weights(name):
    for constraint, settings in CONSTRAINTS:
        testing.check_constraint(constraint, settings | {"backbone.name": name})


def test_every_loss_falls(name):
    for loss in LOSSES.names:
        testing.check_loss(loss, {"backbone.name": name, "backbone.fields": ["grade"]})


def test_a_saved_model_scores_as_it_did_in_training(name, prepared_log, tmp_path):
    table = train_tiny(prepared_log, tmp_path, {"backbone.name": name, "train.max_epochs": 1})
    logged = (tmp_path / "logs/base/metrics.csv").read_text().splitlines()
    in_training = dict(zip(logged[0].split(","), logged[1].split(","), strict=True))["validation/ndcg@10"]
    assert table.loc["ndcg@10", "validation"] == pytest.approx(float(in_training))
    assert len(lightning_ccf.load(tmp_path, trust_code=True).recommend("u1", k=3)) == 3
