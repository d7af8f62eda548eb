import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lightning_ccf.recommender.network.batching.chunks import chunk_counts, cut_chunks
from lightning_ccf.recommender.network.fields.field_set import FieldSet
from tests.recommenders import sequences


def all_chunks(lengths, width, seed, ordered):
    users = sequences(
        *([100 * user + event for event in range(length)] for user, length in enumerate(lengths))
    )
    count = chunk_counts(np.array(lengths), width).sum()
    chunks = cut_chunks(users, np.arange(count), width, seed, ordered, FieldSet())
    return [row[: length + 1].tolist() for row, length in zip(chunks.items, chunks.lengths, strict=True)]


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(1, 8), st.integers(0, 99))
def test_every_event_but_a_users_first_is_a_target_once(lengths, width, seed):
    lengths = [*lengths, 2]
    chunks = all_chunks(lengths, width, seed, ordered=True)
    assert all(
        2 <= len(chunk) <= width + 1 and chunk == list(range(chunk[0], chunk[-1] + 1)) for chunk in chunks
    )
    expected = [100 * user + event for user, length in enumerate(lengths) for event in range(1, length)]
    assert [target for chunk in chunks for target in chunk[1:]] == expected


def test_a_log_without_times_gets_a_new_order_each_epoch():
    first, second = (all_chunks([9, 9], 10, seed, ordered=False) for seed in (0, 1))
    assert first != second
    assert [sorted(chunk) for chunk in first] == all_chunks([9, 9], 10, 0, ordered=True)
