import copy

import numpy as np
import pytest
import torch

from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.gated import Gated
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


def test_the_gated_matrix_form_has_the_values_and_gradients_of_its_recurrence():
    torch.manual_seed(0)
    backbone = Gated(BackboneConfig(name="gated", dim=32, heads=3))
    torch.nn.init.normal_(backbone.blocks[0].gates.weight, std=0.2)
    # So many rows take the CPU's own products, and need padding.
    events, upstream = torch.randn(30, 21, 32, requires_grad=True), torch.randn(30, 21, 32)
    exact, exact_events = copy.deepcopy(backbone).double(), events.detach().double().requires_grad_()
    block, total, weight, states = exact.blocks[0], 0, 0, []
    for event in block.event_norm(exact_events).unbind(1):
        importance, keep = block.gates(event).T[..., None].chunk(2)
        keep = (keep + block.keeps[..., None]).sigmoid()
        total, weight = keep * total + importance.exp() * event, keep * weight + importance.exp()
        summed = block.sum_norm(event + (block.scales * total / weight).sum(0))
        states.append(exact.norm(summed + block.narrow(block.widen(summed).relu())))

    def with_gradients(result, inputs, model):
        learned = [inputs, *model.blocks.parameters()]
        return result, *torch.autograd.grad(result, learned, upstream.to(result.dtype))

    torch.testing.assert_close(
        with_gradients(backbone.encode(events), events, backbone),
        with_gradients(torch.stack(states, 1), exact_events, exact),
        atol=1e-3,
        rtol=1e-3,
        check_dtype=False,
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
