import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

from lightning_ccf import InputError
from lightning_ccf.data.log.keys import shard_of, user_keys
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from tests.data.log.logs import prepared, random_log


@pytest.fixture
def log(tmp_path, tiny_pieces):
    frame = random_log(600, users=30)
    return prepared(tmp_path, frame.assign(chance=frame.rating / 8), propensity="chance")


def by_user(sequences, field="items"):
    parts = np.split(getattr(sequences, field), sequences.offsets[1:-1])
    return {user: part.tolist() for user, part in zip(sequences.users.to_pylist(), parts, strict=True)}


def test_columns_stay_with_their_events(log):
    for shard in range(log.shards):
        sequences = pickle.loads(pickle.dumps(log)).sequences(shard)
        assert (sequences.items.dtype, sequences.split.dtype, sequences.ratings.dtype) == ("i4", "i1", "f4")
        assert np.array_equal(sequences.liked, sequences.ratings >= 4)
        assert np.array_equal(sequences.propensities, sequences.ratings / 8)
        assert np.array_equal(sequences.keys, user_keys(sequences.users))
        assert np.array_equal(
            log.train_lengths(shard), np.diff(sequences.only(sequences.split == TRAIN).offsets)
        )


def test_take_and_only(log):
    sequences = log.sequences(0)
    users, items, liked = sequences.users.to_pylist(), by_user(sequences), by_user(sequences, "liked")
    assert list(by_user(sequences.take([2, 0])).items()) == [
        (users[row], items[users[row]]) for row in (2, 0)
    ]
    assert by_user(sequences.only(sequences.liked)) == {
        u: np.array(items[u])[liked[u]].tolist() for u in users
    }
    assert len(sequences.take([])) == len(sequences.take([]).items) == 0


def test_find_keeps_the_order_asked_and_reads_only_the_users_shards(log, tmp_path):
    everyone = {user: items for s in range(log.shards) for user, items in by_user(log.sequences(s)).items()}
    asked = [*sorted(everyone), "nobody", "user-0"]
    assert list(by_user(log.find(asked)).items()) == sorted(everyone.items())
    assert len(log.find([])) == len(log.find(["nobody"])) == 0

    (home,) = shard_of(user_keys(pa.array(["user-3"])), log.shards)
    for file in (tmp_path / "prepared" / "shards").iterdir():
        if not file.stem.endswith(f"{home:05}"):
            file.unlink()
    assert by_user(log.find(pa.array(["user-3"]))) == {"user-3": everyone["user-3"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade"),
        ({"task": "forecaster"}, "prepared for the task forecaster"),
        ({"users": None}, "damaged.*`users`"),
        ({"shards": 5}, "damaged.*users-00004.parquet is missing"),
    ],
)
def test_a_wrong_manifest_is_refused(log, tmp_path, change, message):
    (tmp_path / "prepared" / "manifest.json").write_text(json.dumps(log.manifest | change))
    with pytest.raises(InputError, match=message):
        PreparedLog.open(log.location)


@pytest.mark.parametrize("damage", ["cut short", "one bit", "another shard's"])
def test_a_damaged_shard_is_refused(log, tmp_path, damage):
    file = tmp_path / "prepared" / "shards" / "events-00000.parquet"
    content = file.read_bytes()
    file.write_bytes(
        {
            "cut short": content[:-20],
            "one bit": content[:120] + bytes([content[120] ^ 1]) + content[121:],
            "another shard's": file.with_stem("events-00001").read_bytes(),
        }[damage]
    )
    with pytest.raises(InputError, match=r"damaged: shards/events-00000\.parquet.*lccf prepare"):
        log.sequences(0)
