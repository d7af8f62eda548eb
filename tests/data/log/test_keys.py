import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lightning_ccf.data.log.keys import PREFIXES, first_prefix, shard_of, user_keys


def slow_key(user):
    def step(state, word):
        state = ((state ^ word) + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    text = user.encode()
    key = len(text)
    for start in range(0, max(len(text), 1), 8):
        key = step(step(0, key), int.from_bytes(text[start : start + 8], "little"))
    return key


@given(st.lists(st.text(max_size=40), max_size=12), st.integers(0, 3))
def test_keys_follow_the_stored_format_wherever_an_id_stands(users, skipped):
    assert user_keys(pa.array(users, pa.string())[skipped:]).tolist() == [
        slow_key(u) for u in users[skipped:]
    ]


def test_consecutive_ids_spread_evenly_over_shards():
    keys = user_keys(pa.array(np.arange(100_000)).cast(pa.string()))
    assert len(np.unique(keys)) == len(keys)
    assert np.abs(np.bincount(shard_of(keys, 10)) - 10_000).max() < 400


def test_prefix_ranges_are_the_shards():
    homes = shard_of(np.arange(PREFIXES, dtype=np.uint64) << np.uint64(48), 7)
    assert [first_prefix(shard, 7) for shard in range(8)] == np.searchsorted(homes, range(8)).tolist()
