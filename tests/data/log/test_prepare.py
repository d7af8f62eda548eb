import numpy as np
import pandas as pd
import pytest

from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log import scatter
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepare import preparation_settings, prepare_log, summarize_input
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.runtime.local import LocalEngine
from tests.data.log.logs import START, files_of, histories, prepared, random_log, saved


class RepeatingEngine(LocalEngine):
    """Runs everything backwards first, as retries after faults might."""

    def map(self, function, items, label, on_device=False):
        for item in reversed(items):
            function(item)
        return super().map(function, items, label)


def test_items_are_counted_and_ordered_by_training_rows_alone(tmp_path, tiny_pieces):
    frame = random_log(items=900)
    log = prepared(tmp_path, frame)
    rows = pd.DataFrame([event for events in histories(log).values() for event in events])
    counts = rows[rows.split == TRAIN].groupby("item").liked.agg(["size", "sum"]).itertuples()
    trained = sorted(map(tuple, counts), key=lambda row: (-row[1], row[0]))
    rest = [(item, 0, 0) for item in sorted(set(frame.item) - {row[0] for row in trained})]
    assert rest
    assert [tuple(row.values()) for row in log.items().to_pylist()] == trained + rest
    assert log.trained_items == log.featured_items == len(trained)
    assert log.item_features() is None


def test_the_result_does_not_depend_on_how_the_input_is_cut_into_files(tmp_path, tiny_pieces, monkeypatch):
    monkeypatch.setattr(scatter, "_BYTES_PER_TASK", 15_000)
    frame = random_log()
    prepared(tmp_path, frame)
    (tmp_path / "parts").mkdir()
    for start in range(0, 2000, 170):
        saved(frame[start : start + 170], tmp_path / "parts" / f"{start:04}.csv")
    config = LogConfig(path=str(tmp_path / "parts"), positive_from=4)
    prepare_log(config, 0, Location.of(tmp_path / "again"), LocalEngine())
    assert files_of(tmp_path / "again" / "shards") == files_of(tmp_path / "prepared" / "shards")


def test_steps_can_be_run_again_and_leave_no_scratch(tmp_path, tiny_pieces):
    keys = {"min_item_events": 12, "min_user_events": 12}
    (tmp_path / "twice" / "shards").mkdir(parents=True)
    (tmp_path / "twice" / "shards" / "users-00099.parquet").write_text("left by an interrupted preparation")
    prepared(tmp_path, random_log(), **keys)
    prepared(tmp_path, random_log(), name="twice", engine=RepeatingEngine(), **keys)
    assert files_of(tmp_path / "twice") == files_of(tmp_path / "prepared")
    names = {file.name for file in (tmp_path / "twice").iterdir()}
    assert names == {"manifest.json", "items.parquet", "rejected.csv", "shards"}


def test_filters_repeat_until_both_hold_and_account_for_every_row(tmp_path, tiny_pieces):
    frame = core = random_log(users=400, items=400)
    rounds = 0
    while not (
        enough := (core.groupby("user").user.transform("size") >= 4)
        & (core.groupby("item").user.transform("size") >= 5)
    ).all():
        core, rounds = core[enough], rounds + 1
    log = prepared(tmp_path, frame, min_user_events=4, min_item_events=5)
    assert rounds > 2
    kept = sorted((user, event.item) for user, events in histories(log).items() for event in events)
    assert kept == sorted(zip(core.user, core.item, strict=True))
    assert (log.users, len(log.items())) == (core.user.nunique(), core.item.nunique())
    rejected = pd.read_csv(tmp_path / "prepared" / "rejected.csv")
    assert rejected.reason.value_counts().to_dict() == log.manifest["rejected"]
    assert len(log.manifest["rejected"]) == 2
    assert log.manifest["rows"] + len(rejected) == len(frame)


def test_bad_rows_are_listed_by_line_and_too_many_stop_the_run(tmp_path):
    frame = random_log()
    frame.loc[[10, 20], "item"] = ""
    log = prepared(tmp_path, frame)
    assert (log.manifest["rows"], sum(log.manifest["rejected"].values())) == (1998, 2)
    assert pd.read_csv(tmp_path / "prepared" / "rejected.csv").line.tolist() == [12, 22]
    with pytest.raises(InputError, match="max_rejected_share"):
        prepared(tmp_path, frame, name="strict", max_rejected_share=0.0001)
    assert [file.name for file in (tmp_path / "strict").iterdir()] == ["rejected.csv"]


def test_one_huge_user_among_tiny_ones_stays_whole(tmp_path, tiny_pieces):
    users = ["huge"] * 1900 + [f"u{n // 2}" for n in range(8)]
    frame = pd.DataFrame({"user": users, "item": np.arange(1908) % 50, "timestamp": START + np.arange(1908)})
    log = prepared(tmp_path, frame)
    assert [event.item for event in histories(log)["huge"]] == [str(n % 50) for n in range(1900)]
    assert min(len(log.train_lengths(shard)) for shard in range(log.shards)) == 0
    assert not log.has_dislikes


def test_settings_name_only_what_shapes_the_result(tmp_path):
    path = saved(random_log(100), tmp_path / "log.csv")
    by_time = preparation_settings(LogConfig(path=path, truth_path="anywhere", keep_first_likes=3), seed=1)
    assert by_time == preparation_settings(LogConfig(path=path, split="time"), seed=2)
    assert by_time != preparation_settings(LogConfig(path=path, test_share=0.2), seed=2)
    assert str(tmp_path) not in str(by_time)
    assert preparation_settings(LogConfig(path=path, split="random"), seed=2)["seed"] == 2
    log = prepared(tmp_path, random_log(100).drop(columns="timestamp"), seed=3)
    assert (
        preparation_settings(LogConfig(path=str(log.location), positive_from=4), 3)
        == log.manifest["settings"]
    )


@pytest.mark.parametrize("key", ["path", "test_path", "item_features", "user_groups"])
def test_every_input_is_opened_early_and_fingerprinted(tmp_path, key):
    paths = {"path": saved(random_log(100), tmp_path / "log.csv"), key: str(tmp_path / "input.csv")}
    with pytest.raises(InputError, match=r"input\.csv"):
        summarize_input(LogConfig(**paths))
    fingerprints = set()
    for seed in (0, 1, 1):
        saved(random_log(100, seed=seed), tmp_path / "input.csv")
        fingerprints.add(summarize_input(LogConfig(**paths)).fingerprint)
    assert len(fingerprints) == 2


def test_movielens_has_its_known_counts(tmp_path, data_dir):
    config = LogConfig(path=str(data_dir / "ml-100k" / "u.data"), split="leave_one_out")
    prepare_log(config, 0, Location.of(tmp_path), LocalEngine())
    log = PreparedLog.open(Location.of(tmp_path))
    assert (log.users, len(log.items()), round(log.manifest["ties"] / 1000)) == (943, 1682, 76)
    assert [split["events"] for split in log.manifest["splits"].values()] == [98_114, 943, 943]
