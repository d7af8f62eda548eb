import numpy as np
import pytest
import torch

from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.gru_steps import run_gru
from lightning_ccf.recommender.backbones.mf import LEAST_RIDGE, MF
from lightning_ccf.recommender.backbones.ncr import NCR
from lightning_ccf.recommender.backbones.pooled import Pooled
from lightning_ccf.store.migrations.backbones import FirstMF


@pytest.mark.parametrize(("layers", "length"), [(1, 1), (1, 7), (2, 5)])
def test_the_fast_gru_has_the_values_and_gradients_of_torchs(layers, length):
    torch.manual_seed(0)
    gru = torch.nn.GRU(4, 4, layers, batch_first=True).double()
    inputs = torch.randn(3, length, 4, dtype=torch.float64, requires_grad=True)
    upstream = torch.randn(3, length, 4, dtype=torch.float64)
    results = [run_gru(gru, inputs), gru(inputs)[0]]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, [inputs, *gru.parameters()], upstream) for out in results)
    )


def test_fold_in_solves_each_prefixs_ridge_regression():
    backbone = FirstMF(BackboneConfig(name="mf", dim=4)).double()
    random = np.random.default_rng(0)
    vectors, signs = random.normal(size=(7, 4)), random.choice([-1.0, 1.0], 7)
    with torch.no_grad():
        states = backbone.encode(backbone.embed(torch.tensor(vectors)[None], torch.tensor(signs)[None]))[0]
        ridge, scale = float(backbone.log_ridge.exp()) + LEAST_RIDGE, float(backbone.log_scale.exp())
    for length in range(1, 8):
        seen = vectors[:length]
        user = np.linalg.solve(seen.T @ seen + ridge * np.eye(4), seen.T @ signs[:length])
        np.testing.assert_allclose(states[length - 1], scale * user)


def test_mf_regresses_what_an_items_usual_value_leaves_over():
    backbone = MF(BackboneConfig(name="mf", dim=5)).double()
    random = np.random.default_rng(0)
    rows, signs = random.normal(size=(7, 5)), random.choice([-1.0, 1.0], 7)
    with torch.no_grad():
        state = backbone.encode(backbone.embed(torch.tensor(rows)[None], torch.tensor(signs)[None]))[0, -1]
    vectors, usual = rows[:, :-1], -rows[:, -1]
    user = np.linalg.solve(
        vectors.T @ vectors + backbone.ridge.item() * np.eye(4), vectors.T @ ((signs > 0) - usual)
    )
    np.testing.assert_allclose(rows @ state.numpy(), usual + vectors @ user)


@torch.no_grad()
def test_ncr_scores_the_truth_that_a_candidate_adds_to_the_last_or():
    backbone, events = NCR(BackboneConfig(name="ncr", dim=6)).double(), torch.randn(1, 4, 6).double()
    history, nudge = backbone.negated_histories(events)[0], 1e-6 * torch.randn(6).double()
    joined = backbone.logical_or(history, nudge.expand_as(history))
    unnormalised = history + 0.5 * backbone._gate(history) * backbone.right(nudge)
    torch.testing.assert_close(joined, torch.nn.functional.normalize(unnormalised, dim=1))
    added = 10 * (unnormalised - history) @ backbone.true
    torch.testing.assert_close(backbone.encode(events)[0] @ nudge, added, rtol=1e-6, atol=0)


def test_pooling_ignores_order():
    backbone, events = Pooled(BackboneConfig(name="pooled", dim=4)), torch.randn(1, 6, 4)
    torch.testing.assert_close(backbone.encode(events)[:, -1], backbone.encode(events.flip(1))[:, -1])
