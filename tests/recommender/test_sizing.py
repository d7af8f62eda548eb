from itertools import combinations

import numpy as np
import pytest
import torch

from lightning_ccf.recommender.network.batching.chunks import equal_padded_cuts
from lightning_ccf.recommender.network.batching.ragged import distinct
from lightning_ccf.recommender.network.batching.sizing import StepSize, sized_step
from tests.recommenders import module_and_batches


def targets_a_step(epoch, workers=1, device="cpu"):
    """With one target a chunk."""
    return sized_step(epoch, epoch, workers, device, 0.01).chunks


@pytest.mark.parametrize("epoch", [2_000, 7_000, 100_000, 1_500_000])
def test_a_small_log_on_one_worker_keeps_the_configured_rate(epoch):
    size = sized_step(epoch, epoch // 20, 1, "cpu", 0.01)
    assert 1000 <= 20 * size.chunks <= 2000
    assert (size.learning_rate, size.warm_up) == (0.01, 0)


def test_a_step_grows_with_the_workers_and_the_device_while_an_epoch_keeps_enough_steps():
    assert targets_a_step(10**8, workers=8) == 8 * targets_a_step(10**8)
    assert targets_a_step(10**8, device="cuda") == 16 * targets_a_step(10**8)
    assert targets_a_step(320_000, workers=64, device="cuda") == 320_000 // 32
    assert sized_step(100, 3, 8, "cpu", 0.01).chunks >= 8


def test_the_rate_grows_with_the_root_of_the_step():
    assert sized_step(10**8, 10**8, 2, "cpu", 0.01) == StepSize(8192, pytest.approx(0.02), 50)


def test_table_rows_and_other_weights_warm_up_alike(prepared_log, tmp_path):
    settings = {"loss.name": "sampled_softmax", "train.sparse_items": True, "train.weight_decay": 0}
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    module.size, optimizer = StepSize(64, 0.02, warm_up=10), module.configure_optimizers()
    weights = (module.model.table, module.model.backbone.dislike)
    before = [each.detach().clone() for each in weights]
    module.training_step(batch).backward()
    module.on_after_backward()
    module.on_before_optimizer_step(optimizer)
    optimizer.step()
    # Adam's first step moves a weight by the rate.
    moved = [torch.dist(now, then, torch.inf).item() for now, then in zip(weights, before, strict=True)]
    assert moved == pytest.approx([0.002, 0.002], rel=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_no_other_cuts_have_a_smaller_largest_batch(seed):
    random = np.random.default_rng(seed)
    lengths, batches = np.sort(random.choice([1, 1, 2, 7, 50], 9)), int(random.integers(1, 10))

    def largest(cuts):
        return (np.diff(cuts) * lengths[np.array(cuts[1:]) - 1]).max()

    cuts = equal_padded_cuts(lengths, batches)
    assert (cuts[0], cuts[-1], len(cuts)) == (0, 9, batches + 1)
    assert np.diff(cuts).min() > 0
    assert largest(cuts) == min(largest([0, *inner, 9]) for inner in combinations(range(1, 9), batches - 1))


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_distinct_is_numpys_unique(count):
    items = np.random.default_rng(0).choice([0, 3, 4, 2**31 - 1], count)
    for ours, theirs in zip(distinct(items), np.unique(items, return_inverse=True), strict=True):
        np.testing.assert_array_equal(ours, theirs)
