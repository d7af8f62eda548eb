"""A step's terms against the formulas, worked out one target at a time in float64."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp

from lightning_ccf.recommender.ccf.continuous import in_ball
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


@pytest.mark.parametrize("backbone", ["pooled", "ncr"])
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
        else in_ball(module.noise[batch.counterfactuals.noise], batch.counterfactuals.radii).double()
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
            in_ball(module.noise[batch.counterfactuals.noise], batch.counterfactuals.radii)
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
