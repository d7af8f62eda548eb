"""The losses and regularisers that CCF is compared with."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from lightning_ccf import InputError, testing
from lightning_ccf.core.seeds import mix
from lightning_ccf.recommender.ccf.rules import Shuffle
from lightning_ccf.recommender.network.fields.grade import Grade
from lightning_ccf.recommender.network.losses.pointwise import errors
from tests.recommenders import module_and_batches, sequences


def test_they_keep_the_contracts():
    testing.check_constraint("augmentation")
    testing.check_constraint("dropout")
    testing.check_field("grade")


def test_augmentation_is_the_ranking_loss_of_the_edited_batch(prepared_log, tmp_path):
    settings = {"constraint.name": "augmentation", "constraint.select": False, "loss.name": "pointwise"}
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    edits = batch.counterfactuals
    as_data = replace(batch, events=edits.events, targets=replace(batch.targets, weights=edits.counted[0]))
    torch.testing.assert_close(
        module.terms(batch)["penalty"].total, module.terms(as_data)["ranking_loss"].total
    )


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_dropout_consistency_has_a_gap_only_under_dropout(dropout, prepared_log, tmp_path):
    settings = {"constraint.name": "dropout", "backbone.dropout": dropout}
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    assert (module.terms(batch)["gap"].total > 1e-2) == (dropout > 0)


def test_grades_are_logits_of_ranks_from_the_border_between_dislikes_and_likes():
    ratings = np.array([1, 1, 2, 3, 3, 3, 4, 5], np.float32)
    events = replace(sequences([0] * 8), ratings=ratings, liked=ratings >= 4)
    (field,) = Grade.found_in(events)
    expected = logit(np.array([1, 1, 2.5, 4.5, 4.5, 4.5, 6.5, 7.5]) / 8) - logit(6 / 8)
    np.testing.assert_allclose(field.values(events), expected)
    assert field.values(replace(events, ratings=ratings * np.nan)).tolist() == [0] * 8


def test_the_graded_loss_has_its_formula_and_needs_its_field(prepared_log, tmp_path):
    found = errors(*torch.tensor([[0.4], [1.0], [2.0]], dtype=torch.float64))
    assert float(found) == pytest.approx(-np.log(expit(0.4)) + (0.28 - 2) ** 2 / 2)
    with pytest.raises(InputError, match="`grade` among backbone"):
        module_and_batches(prepared_log, tmp_path, {"loss.name": "graded", "backbone.fields": []})


def test_doubly_robust_learning_reads_only_random_items_when_its_imputations_are_right(
    prepared_log, tmp_path
):
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, {"loss.name": "doubly_robust"})
    drawn, weights = batch.negatives, batch.targets.weights
    assert weights.max() > weights.min()
    batch.targets.liked = drawn.logits[0].sigmoid()
    rows, states = module.model.item_rows().detach(), torch.randn(len(weights), 8)
    chances = module.model.score_pairs(states, rows[drawn.items[1:]]).sigmoid()
    imputed = drawn.logits[1:].sigmoid()
    entropy = -(imputed * chances.log() + (1 - imputed) * (1 - chances).log()).mean(0)
    total = module.loss.total(module.model, states, rows, batch)
    assert float(total) == pytest.approx(float(entropy @ weights), rel=1e-4)


def test_a_shuffle_keeps_each_historys_own_events():
    items, lengths = np.tile(np.arange(1, 9), (30, 1)), np.arange(30) % 8 + 1
    edit = Shuffle(0, 9, None, {})(items, lengths, mix(np.arange(30)))
    assert all(sorted(row[:n]) == list(range(1, n + 1)) for row, n in zip(edit.items, lengths, strict=True))
    assert (edit.items != items).any(axis=1).mean() > 0.6
