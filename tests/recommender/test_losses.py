"""A step's terms against the formulas, worked out one target at a time in float64."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp

from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import to_device
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.ccf.continuous import in_ball
from lightning_ccf.recommender.network.batching.batch import SequenceBatch, Targets
from lightning_ccf.recommender.network.losses import blocked_softmax
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.tasks import load_config
from tests.recommenders import module_and_batches

PLAIN = {"backbone.dropout": 0, "train.batch_size": 12}


def scores_after(model, items, signs, noise=0.0):
    """Every item's score after one history, in a pass of its own."""
    rows = model.item_rows()
    state = model.backbone.encode(model.backbone.embed(rows[items, :-1][None], signs[None].double()) + noise)[
        0, -1
    ]
    return model.backbone.score(state[None], rows[:, :-1])[0] + rows[:, -1]


def histories(batch):
    for position in batch.targets.positions.tolist():
        chunk, end = divmod(position, batch.events.items.shape[1])
        yield chunk, end, batch.events.items[chunk, : end + 1], batch.events.fields["sign"][chunk, : end + 1]


def slow_loss(name, scores, target, index, batch, seen):
    if name == "pairwise":
        return -torch.sigmoid(scores[target] - scores[batch.negatives.items[index]]).log()
    if name == "pointwise":
        return -torch.sigmoid(scores[target] if batch.targets.liked[index] else -scores[target]).log()
    negatives = torch.arange(len(scores)) if name == "softmax" else batch.negatives.items
    others = (scores[negatives] - (0 if name == "softmax" else batch.negatives.log_q))[
        (negatives != target) & ~torch.isin(negatives, seen)
    ]
    return torch.cat([scores[target, None], others]).logsumexp(0) - scores[target]


@pytest.mark.parametrize("backbone", ["pooled", "ncr", "tests.custom_backbone:ByDistance"])
@pytest.mark.parametrize("name", ["softmax", "sampled_softmax", "pairwise", "pointwise"])
def test_ranking_losses_and_their_gradients(name, backbone, prepared_log, tmp_path):
    settings = PLAIN | {"loss.name": name, "loss.ips": True, "loss.negatives": 20, "backbone.name": backbone}
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    term = module.terms(batch)["ranking_loss"]
    (gradient,) = torch.autograd.grad(term.total / term.rows, module.model.table)
    model, events = module.model.double(), module.catalogue.events
    weights = torch.tensor(1 / np.maximum((events[batch.targets.items] / events.max()) ** 0.5, 0.01))
    each = [
        slow_loss(name, scores_after(model, items, signs), batch.targets.items[index], index, batch, items)
        for index, (_, _, items, signs) in enumerate(histories(batch))
    ]
    expected = torch.stack(each) @ weights / weights.sum()
    assert (term.total / term.rows).item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        gradient.double(), torch.autograd.grad(expected, model.table)[0], atol=1e-5, rtol=1e-3
    )


def test_the_log_q_correction_estimates_the_full_sum(prepared_log, tmp_path):
    settings = {"loss.name": "sampled_softmax", "loss.negatives": 16, "train.batch_size": 2}
    module, batches = module_and_batches(prepared_log, tmp_path, settings)
    scores = np.random.default_rng(0).normal(size=module.catalogue.trained) + module.catalogue.log_popularity
    estimates = [np.exp(logsumexp(scores[b.negatives.items] - b.negatives.log_q.numpy())) for b in batches]
    assert np.mean(estimates) == pytest.approx(np.exp(scores).sum(), rel=0.08)


IN_BATCH = PLAIN | {"loss.name": "in_batch_softmax", "loss.negatives": 40, "backbone.name": "pooled"}


def peers_of(index, batch):
    chunks, items = batch.targets.positions // batch.events.items.shape[1], batch.targets.items
    group = torch.arange(index % batch.negatives.groups, len(items), batch.negatives.groups)
    return group[(chunks[group] != chunks[index]) & (items[group] != items[index])]


@pytest.mark.parametrize("block_floats", [1, 2**17], ids=["group by group", "all groups at once"])
@pytest.mark.parametrize("backbone", ["pooled", "tests.custom_backbone:ByDistance"])
def test_the_in_batch_softmax_and_its_gradient(backbone, block_floats, prepared_log, tmp_path, monkeypatch):
    monkeypatch.setitem(blocked_softmax._BLOCK_FLOATS, "cpu", block_floats)
    settings = IN_BATCH | {"loss.ips": True, "backbone.name": backbone}
    module, batches = module_and_batches(prepared_log, tmp_path, settings)
    batch = next(each for each in batches if len(each.targets.items) % each.negatives.groups)
    total, drawn, targets = module.terms(batch)["ranking_loss"].total, batch.negatives, batch.targets.items
    (gradient,) = torch.autograd.grad(total, module.model.table)
    model, each = module.model.double(), []
    for index, (_, _, items, signs) in enumerate(histories(batch)):
        scores, peers, target = scores_after(model, items, signs), peers_of(index, batch), targets[index]
        shared = (scores[drawn.items] - drawn.log_q)[
            (drawn.items != target) & ~torch.isin(drawn.items, items)
        ]
        logits = torch.cat([scores[target, None], shared, scores[targets[peers]] - drawn.peer_log_q[peers]])
        each.append(logits.logsumexp(0) - scores[target])
    expected = torch.stack(each) @ batch.targets.weights.double()
    assert total.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        gradient.double(), torch.autograd.grad(expected, model.table)[0], atol=1e-4, rtol=1e-3
    )


def test_peers_and_uniform_draws_together_estimate_the_full_sum(prepared_log, tmp_path):
    module, batches = module_and_batches(prepared_log, tmp_path, IN_BATCH)
    scores = np.random.default_rng(0).normal(size=module.catalogue.trained) + module.catalogue.log_popularity
    sizes, ratios = torch.from_numpy(scores).exp(), []
    for batch in batches:
        drawn, targets = batch.negatives, batch.targets.items
        for index, target in enumerate(targets):
            peers = peers_of(index, batch)
            estimate = (sizes[drawn.items] / drawn.log_q.exp())[drawn.items != target].sum()
            estimate += (sizes[targets[peers]] / drawn.peer_log_q[peers].exp()).sum()
            ratios.append(float(estimate / (sizes.sum() - sizes[target])))
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


def test_auto_turns_to_peers_from_a_number_of_items(prepared_log):
    log = PreparedLog.open(Location.of(prepared_log))

    config = load_config("recommender", {"data.path": prepared_log})
    chosen = [Plan.of(config, replace(log, trained_items=items)).loss for items in (1000, 4999, 5000)]
    assert chosen == ["softmax", "sampled_softmax", "in_batch_softmax"]


def test_the_loss_that_auto_chose_draws_peers(prepared_log, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_ccf.recommender.network.plan._IN_BATCH_FROM", 2)
    _, (batch, *_) = module_and_batches(prepared_log, tmp_path, IN_BATCH | {"loss.name": "auto"})
    assert batch.negatives.peer_log_q.shape == batch.targets.items.shape


@pytest.mark.parametrize("targets", [0, 1])
def test_a_batch_without_peers_has_a_finite_gradient(targets, prepared_log, tmp_path):
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, IN_BATCH)
    batch.targets = Targets(*(values[:targets].numpy() for values in vars(batch.targets).values()))
    plain = SequenceBatch(replace(batch.events, items=batch.events.items.numpy()), batch.targets)
    batch.negatives = module.loss.draw(plain, SimpleNamespace(step_seed=0))
    total = module.terms(to_device(batch, "cpu"))["ranking_loss"].total
    (gradient,) = torch.autograd.grad(total, module.model.table)
    assert gradient.isfinite().all() and (total > 0) == bool(targets) == gradient.any()


def measured(kind, scores, target, negative):
    own = scores[target].item()
    return {"score": own, "probability": expit(own), "margin": own - scores[negative].item()}[kind]


def edited_scores(model, batch, slot, index, chunk, end, items, signs, rule, noise):
    if rule is None:
        return scores_after(model, items, signs, noise[slot, chunk, : end + 1])
    if not batch.counterfactuals.counted[slot, index]:
        return None
    last = int(batch.counterfactuals.positions[slot, index]) % batch.events.items.shape[1]
    kept = slice(last if rule == "keep_one" else 0, last + 1)
    edited, row = batch.counterfactuals.events, slot * len(batch.events.items) + chunk
    return scores_after(model, edited.items[row, kept], edited.fields["sign"][row, kept])


@pytest.mark.parametrize("kind", ["margin", "score", "probability"])
@pytest.mark.parametrize("rule", [None, "keep_one", "delete_one", "replace_nearest"])
def test_the_penalty(rule, kind, prepared_log, tmp_path):
    epsilon = 0.01
    settings = PLAIN | {"backbone.name": "pooled", "constraint.gap": kind, "constraint.epsilon": epsilon}
    settings |= {"constraint.n": 2, "constraint.name": "discrete" if rule else "continuous"}
    module, (batch, *_) = module_and_batches(
        prepared_log, tmp_path, settings | {"constraint.rule": rule or "keep_one"}
    )
    loss = module.training_step(batch).item()
    means, model, gaps = module.term_means(), module.model.double(), []
    noise = (
        None
        if rule
        else in_ball(module.pools.noise[batch.counterfactuals.noise], batch.counterfactuals.radii).double()
    )
    for index, history in enumerate(histories(batch)):
        pair = (
            batch.targets.items[index],
            (batch.counterfactuals.negatives if kind == "margin" else batch.targets.items)[index],
        )
        factual = measured(kind, scores_after(model, *history[2:]), *pair)
        edited = [edited_scores(model, batch, slot, index, *history, rule, noise) for slot in range(2)]
        if own := [abs(measured(kind, scores, *pair) - factual) for scores in edited if scores is not None]:
            gaps.append(np.mean(own))
    penalty = np.maximum(np.array(gaps) - epsilon, 0).mean()
    assert penalty > 0
    assert means["gap"] == pytest.approx(np.mean(gaps), rel=1e-4)
    assert means["penalty"] == pytest.approx(penalty, rel=1e-4)
    assert means["violation_rate"] == pytest.approx(np.mean(np.array(gaps) > epsilon))
    assert loss == pytest.approx(means["ranking_loss"] + module.constraint.config.weight * penalty, rel=1e-5)


def test_continuous_noise_stays_in_the_ball_for_every_prefix(prepared_log, tmp_path):
    settings = {"constraint.name": "continuous", "constraint.radius": 0.7, "constraint.n": 3}
    module, batches = module_and_batches(prepared_log, tmp_path, settings)
    for batch in batches:
        prefixes = (
            in_ball(module.pools.noise[batch.counterfactuals.noise], batch.counterfactuals.radii)
            .square()
            .sum(-1)
            .cumsum(-1)
            .sqrt()
        )
        assert prefixes.max() <= 0.7 + 1e-6
        assert prefixes[..., -1].median() > 0.6


def test_a_deletion_leaves_each_event_its_own_dropout_mask(prepared_log, tmp_path):
    settings = {"constraint.name": "discrete", "constraint.rule": "delete_one", "constraint.select": False}
    _, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    pairs = [
        torch.stack([each.items, each.masks], -1) for each in (batch.events, batch.counterfactuals.events)
    ]
    assert not torch.equal(*pairs)
    assert all(
        sorted(factual) == sorted(edited)
        for factual, edited in zip(*(p.tolist() for p in pairs), strict=True)
    )
