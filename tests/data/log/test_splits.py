from collections import Counter

import pandas as pd
import pytest

from lightning_ccf import InputError
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION
from tests.data.log.logs import START, histories, prepared, random_log, saved

pytestmark = pytest.mark.usefixtures("tiny_pieces")


def splits_of(events):
    return "".join("tvT"[event.split] for event in events)


def marked(**likes):
    """A log from strings such as "++-+", one a user."""
    rows = [
        (user, f"item{step}", 5 if mark == "+" else 1, START + step)
        for user, marks in likes.items()
        for step, mark in enumerate(marks)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])


def test_time_split_equals_a_plain_sort_with_ties_in_file_order(tmp_path):
    frame = random_log()
    log = prepared(tmp_path, frame, validation_share=0.15, baskets=False)
    ordered = frame.sort_values("timestamp", kind="stable")
    cuts = ordered.timestamp.iloc[[1500, 1800]]
    expected = {
        user: [(row.item, row.rating >= 4, sum(row.timestamp >= cuts)) for row in rows.itertuples()]
        for user, rows in ordered.groupby("user")
    }
    assert log.shards == 14
    assert histories(log) == expected
    assert log.manifest["ties"] == frame.duplicated(["user", "timestamp"], keep=False).sum() > 0
    assert pd.Timestamp(log.manifest["split"]["test_from"]).timestamp() == cuts.iloc[1]
    assert log.manifest["splits"]["test"]["events"] == (frame.timestamp >= cuts.iloc[1]).sum()


def test_events_a_nanosecond_apart_keep_their_order(tmp_path):
    times = [START * 10**9 - step for step in range(20)]
    frame = pd.DataFrame({"user": "a", "item": [f"i{step}" for step in range(20)], "timestamp": times})
    assert [event.item for event in histories(prepared(tmp_path, frame))["a"]] == list(frame.item[::-1])


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (1, {"a": "tttvvTT", "b": "tT", "c": "ttt", "d": "tt", "e": "ttttvT"}),
        (3, {"a": "tttttTT", "b": "tt", "c": "ttt", "d": "tt", "e": "ttttvT"}),
    ],
)
def test_leave_one_out_trains_on_nothing_after_a_held_out_like(tmp_path, keep, expected):
    frame = marked(a="+-++-+-", b="++", c="-+-", d="--", e="++++++")
    log = prepared(tmp_path, frame, split="leave_one_out", keep_first_likes=keep)
    assert {user: splits_of(events) for user, events in histories(log).items()} == expected


def test_a_log_without_times_is_split_at_random_and_says_so(tmp_path, capsys):
    frame = random_log().drop(columns="timestamp")
    logs = [prepared(tmp_path, frame, name=str(n), seed=seed) for n, seed in enumerate([1, 1, 2])]
    first, again, other = map(histories, logs)
    assert "split at random" in capsys.readouterr().err
    assert first == again != other
    assert Counter(e.split for events in first.values() for e in events) == {
        TRAIN: 1600,
        VALIDATION: 200,
        TEST: 200,
    }
    assert {u: [e.item for e in events] for u, events in first.items()} == frame.groupby("user").item.agg(
        list
    ).to_dict()


@pytest.mark.parametrize("split", ["time", "random", "leave_one_out"])
def test_a_separate_test_log_is_appended_and_changes_nothing_else(tmp_path, split):
    frame = random_log()
    test = pd.DataFrame(
        {"user": ["user-0", "new", "user-0"], "item": ["unseen", "000", "001"], "rating": [5, 1, 4]}
    )
    log = prepared(tmp_path, frame, split=split, test_path=saved(test, tmp_path / "test.csv"))
    found = histories(log)
    assert log.randomized_test
    assert found["new"] == [("000", False, TEST)]
    assert sorted(found["user-0"][-2:]) == [("001", True, TEST), ("unseen", True, TEST)]
    assert log.manifest["splits"]["test"] == {"events": 3, "likes": 2, "users": 2}
    assert log.items()["id"].to_pylist().index("unseen") >= log.trained_items

    other = prepared(
        tmp_path, frame, name="other", split=split, test_path=saved(frame, tmp_path / "test.csv")
    )
    for user, events in histories(other).items():
        assert [e for e in events if e.split != TEST] == [e for e in found[user] if e.split != TEST]


def test_with_a_test_log_the_last_like_validates(tmp_path):
    test_path = saved(marked(a="+"), tmp_path / "test.csv")
    log = prepared(tmp_path, marked(a="+++-"), split="leave_one_out", test_path=test_path)
    assert splits_of(histories(log)["a"]) == "ttvvT"


def test_no_test_share_leaves_the_rest_to_training(tmp_path, capsys):
    log = prepared(tmp_path, random_log(), split="random", test_share=0)
    assert [split["events"] for split in log.manifest["splits"].values()] == [1800, 200, 0]
    assert "test split has no likes" in capsys.readouterr().err


def test_a_key_that_the_split_does_not_use_is_named(tmp_path, capsys):
    prepared(tmp_path, random_log(300), keep_first_likes=5)
    assert "data.keep_first_likes has no effect under the time split" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (random_log(50, moments=1), {}, "no training targets.*data.split"),
        (marked(a="++++++++-+"), {}, "no validation targets.*data.validation_share"),
        (marked(a="++", b="+"), {"split": "leave_one_out"}, "no validation targets.*No user has 3 likes"),
        (marked(a="+"), {"split": "random"}, "no validation targets.*larger log"),
        (random_log(50), {"positive_from": 6}, "data.positive_from"),
        (random_log(50).drop(columns="timestamp"), {"split": "time"}, "needs times.*data.split=random"),
        (random_log(50), {"min_user_events": 51}, "Lower data.min_user_events"),
    ],
)
def test_a_split_without_targets_is_refused_with_the_fix(tmp_path, frame, keys, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, frame, **keys)
    assert not list(tmp_path.glob("prepared/**/*.*"))
