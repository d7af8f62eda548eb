import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lightning_ccf import InputError
from lightning_ccf.core.sampler import ShardSampler, steps_in_order
from lightning_ccf.core.seeds import derive_seed, mix, uniform


def dealt(sampler, epoch, rank):
    return [
        (part.shard, int(row))
        for fetch in sampler.row_ranges(epoch, rank)
        for part in fetch.slices
        for row in part.rows()
    ]


@given(st.lists(st.integers(0, 40), max_size=6), st.integers(1, 4), st.integers(4, 30), st.integers(1, 50))
def test_every_row_is_dealt_once_and_all_ranks_take_the_same_steps(shards, ranks, batch_size, rows_per_fetch):
    shards = [*shards, 4]
    sampler = ShardSampler(shards, batch_size, rows_per_fetch, 0, ranks)
    rows = [dealt(sampler, 1, rank) for rank in range(ranks)]
    assert sorted(row for own in rows for row in own) == [
        (s, row) for s, size in enumerate(shards) for row in range(size)
    ]
    for rank, own in enumerate(rows):
        sizes = [size for fetch in sampler.row_ranges(1, rank) for size in fetch.batch_sizes]
        assert (len(sizes), sum(sizes)) == (sampler.steps_per_epoch, len(own))
        assert min(sizes) >= max(1, max(sizes) - 1)


def test_the_order_is_repeatable_and_new_each_epoch():
    sampler = ShardSampler([30, 30], 8, 16, 0, 1)
    assert dealt(sampler, 0, 0) == dealt(sampler, 0, 0) != dealt(sampler, 1, 0)


def test_fewer_rows_than_workers_is_a_mistake():
    with pytest.raises(InputError, match=r"scaling\.workers"):
        ShardSampler([1, 1], 8, 16, 0, 3)


def test_keyed_draws_are_uniform_unrelated_and_the_same_in_every_release():
    first, second = (uniform(seed, np.arange(20_000)) for seed in (0, 1))
    assert np.abs(np.sort(first) - np.linspace(0, 1, 20_000)).max() < 0.012
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    # The first output of SplitMix64 from state 0.
    assert mix(0).tolist() == [0xE220A8397B1DCDAF]
    assert derive_seed(0, "a") != derive_seed(0, "b")


def shuffled_steps(rows):
    """A source that regroups a range's rows as it likes."""
    return np.random.default_rng(rows.first_step).permutation(steps_in_order(rows))


@given(
    st.lists(st.integers(0, 60), max_size=5),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5)), min_size=2, max_size=4),
    st.integers(8, 20),
    st.integers(1, 50),
    st.sampled_from([steps_in_order, shuffled_steps]),
)
def test_an_epoch_handed_to_other_ranks_loses_no_row_and_repeats_none(
    shards, launches, batch_size, rows_per_fetch, steps_of
):
    shards, seen = [*shards, 40], []
    plan = ShardSampler(shards, batch_size, rows_per_fetch, 0, launches[0][0]).plan(3)
    for (_, steps), (ranks, _) in zip(launches, [*launches[1:], (0, 0)], strict=True):
        stop = min(plan.first_step + steps, plan.end_step - 1) if ranks else plan.end_step
        for rows in (rows for rank in range(plan.world_size) for rows in plan.row_ranges(rank)):
            named = [(part.shard, int(row)) for part in rows.slices for row in part.rows()]
            assert min(rows.batch_sizes) > 0
            seen += [row for row, step in zip(named, steps_of(rows), strict=True) if step < stop]
        if ranks:
            assume(sum(shards) - len(seen) >= ranks)
            plan = plan.handed_over(stop, [ranks, batch_size, rows_per_fetch + ranks], steps_of)
    assert sorted(seen) == [(s, row) for s, size in enumerate(shards) for row in range(size)]


def test_fewer_rows_left_than_ranks_still_give_each_rank_a_batch():
    plan = ShardSampler([4], 2, 16, 0, 1).plan(0).handed_over(1, [3, 3, 16], steps_in_order)
    assert [len(plan.row_ranges(rank)[0].batch_sizes) for rank in range(3)] == [1, 1, 1]
