"""Delta Lake and Iceberg tables, written by their own libraries."""

import json
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType
from pyroaring import BitMap

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.health import Census
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.reading import blocks
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.recommender.task import RecommenderTask
from tests.flaky_s3 import flaky_s3
from tests.recommenders import TINY

SMALL = TINY | {"train.max_epochs": 1, "train.catch_up_epochs": 1}


def day(number, rows=200):
    random = np.random.default_rng(number)
    return pa.table(
        {
            "user": [f"u{each}" for each in random.integers(40, size=rows)],
            "item": [f"i{each}" for each in random.integers(60, size=rows)],
            "time": 1_700_000_000 + 86_400 * number + np.arange(rows),
            "shop": [("north", "a/b 1%")[each % 2] for each in range(rows)],
        }
    )


class Delta:
    def __init__(self, folder, **options):
        self.path, self._options = str(folder / "my table"), options

    def append(self, rows, mode="append"):
        write_deltalake(self.path, rows, mode=mode, partition_by=["shop"], **self._options)

    def replace(self, rows):
        self.append(rows, "overwrite")

    def delete(self, condition):
        DeltaTable(self.path).delete(condition)

    def add_column(self, rows):
        write_deltalake(self.path, rows, mode="append", schema_mode="merge")

    def forget_history(self):
        table = DeltaTable(self.path)
        table.create_checkpoint()
        for version in range(table.version()):
            Path(self.path, "_delta_log", f"{version:020}.json").unlink()


class Iceberg:
    def __init__(self, folder):
        catalog = SqlCatalog("shop", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        catalog.create_namespace("logs")
        self.table = catalog.create_table("logs.events", day(0).schema)
        with self.table.update_spec() as spec:
            spec.add_identity("shop")
        self.path = self.table.location().removeprefix("file://")
        self.append, self.replace, self.delete = self.table.append, self.table.overwrite, self.table.delete

    def add_column(self, rows):
        with self.table.update_schema() as schema:
            schema.add_column("device", StringType())
        self.append(rows)

    def forget_history(self):
        self.table.maintenance.expire_snapshots().by_ids(
            [each.snapshot_id for each in self.table.snapshots()[:-1]]
        ).commit()


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    table = request.param(tmp_path)
    for number in range(3):
        table.append(day(number))
    return table


def days(*numbers):
    return pa.concat_tables(map(day, numbers)).to_pandas()


def rows_at(path):
    """As the workers read them."""
    source = pickle.loads(pickle.dumps(open_source(SourceConfig(), path)))
    frames = [block.table.to_pandas() for part in source.parts for block in source.read(part)]
    return pd.concat(frames).sort_values("time", ignore_index=True)


def assert_same(found, wanted):
    assert found[list(wanted)].to_numpy().tolist() == wanted.to_numpy().tolist()


def log_of(run):
    """The run's events, and how many of them were new."""
    log = PreparedLog.open(Location.of(run / "prepared"))
    users, items = log.sequences(0), log.items()["id"]
    events = {
        "user": users.users.take(np.repeat(np.arange(len(users)), np.diff(users.offsets))).to_pylist(),
        "item": items.take(users.items).to_pylist(),
    }
    return pd.DataFrame(events).iloc[np.argsort(users.times)], log.manifest["splits"]["test"]["events"]


def train(table, run):
    lightning_ccf.train("recommender", SMALL | {"data.path": table.path}, out=run)
    return run


def test_a_deleted_user_is_not_trained_on(table, tmp_path):
    table.delete("user = 'u7'")
    wanted = days(0, 1, 2).query("user != 'u7'")
    assert_same(rows_at(table.path), wanted)
    run = train(table, tmp_path / "run")
    assert_same(wanted, log_of(run)[0])
    assert len(wanted) < 600 and "u7" not in set(lightning_ccf.recommend(run, all_users=True)["user"])


def test_a_column_that_was_added_is_empty_in_older_rows(table):
    table.add_column(day(3).append_column("device", [["phone"] * 200]))
    assert rows_at(table.path)["device"].fillna("").tolist() == [""] * 600 + ["phone"] * 200


def test_the_fingerprint_is_the_snapshots(table):
    def fingerprint():
        return open_source(SourceConfig(), table.path).fingerprint

    before = fingerprint()
    pq.write_table(day(9), Path(table.path, "never-committed.parquet"))
    assert fingerprint() == before
    table.append(day(3))
    assert fingerprint() != before


def test_an_update_reads_only_what_was_appended(table, tmp_path, monkeypatch):
    run, add, read = train(table, tmp_path / "run"), Census.add, []
    monkeypatch.setattr(Census, "add", lambda self, block: read.append(len(block.rows)) or add(self, block))
    for number in (3, 4):
        table.append(day(number))
        lightning_ccf.update(run, data=table.path, out=(run := tmp_path / f"day{number}"))
        events, new = log_of(run)
        assert_same(days(*range(number + 1)), events)
        assert new == 200
    assert sum(read) == 400


@pytest.mark.parametrize("forgets", [False, True])
def test_an_update_drops_what_the_table_has_dropped(table, tmp_path, forgets, capsys):
    run = train(table, tmp_path / "run")
    table.append(day(3))
    # One shop's files stay as they were.
    table.delete("user = 'u7' AND shop = 'north'")
    if forgets:
        table.forget_history()
    lightning_ccf.update(run, data=table.path, out=tmp_path / "next")
    wanted = days(0, 1, 2, 3).query("user != 'u7' or shop != 'north'")
    events, new = log_of(tmp_path / "next")
    assert_same(wanted, events)
    assert new == (wanted.index >= 600).sum()
    assert f"no longer has {600 - (wanted.index < 600).sum()} of the run's 600" in capsys.readouterr().err
    assert not (tmp_path / "next" / "prepared" / "rejected.csv").exists()


@pytest.mark.filterwarnings("ignore:Delete operation")
def test_a_table_that_was_emptied_does_not_empty_the_log(table, tmp_path):
    run = train(table, tmp_path / "run")
    table.replace(day(3))
    with pytest.raises(InputError, match="no longer has 600 of the run's 600 events"):
        lightning_ccf.update(run, data=table.path, out=tmp_path / "next")


def test_a_rewritten_table_gives_the_log_that_preparing_it_would(tmp_path):
    bought = days(0, 1, 2).assign(event="purchase", note="a")
    returned = bought[:50].assign(event="return", time=bought["time"][:50] + 1000)
    (table := Delta(tmp_path)).append(
        pa.table(pd.concat([bought, returned, bought[100:200]], ignore_index=True))
    )
    run = train(table, tmp_path / "run")
    table.replace(pa.table(bought.assign(note="corrected")))
    lightning_ccf.update(run, data=table.path, out=tmp_path / "next")
    events, new = log_of(tmp_path / "next")
    assert_same(bought, events)
    splits = json.loads((tmp_path / "next/prepared/manifest.json").read_text())["splits"]
    assert (new, sum(split["likes"] for split in splits.values())) == (0, 600)


def test_an_iceberg_folder_that_also_holds_a_dropped_table_is_refused(tmp_path):
    (table := Iceberg(tmp_path)).append(day(0))
    table.append(day(1))
    table.table.catalog.drop_table("logs.events")
    again = table.table.catalog.create_table("logs.events", day(0).schema)
    again.append(day(2))
    with pytest.raises(InputError, match="metadata_location"):
        rows_at(table.path)
    assert_same(rows_at(again.metadata_location.removeprefix("file://")), days(2))


def test_events_from_elsewhere_stay_when_the_table_is_given_again(tmp_path):
    (table := Delta(tmp_path)).append(pa.concat_tables(map(day, range(3))))
    lightning_ccf.update(train(table, tmp_path / "run"), data=day(3), out=tmp_path / "mixed")
    table.append(day(4))
    lightning_ccf.update(tmp_path / "mixed", data=table.path, out=tmp_path / "next")
    assert_same(days(*range(5)), log_of(tmp_path / "next")[0])


def test_a_run_keeps_to_its_version_while_others_write_and_when_it_resumes(table, tmp_path, monkeypatch):
    prepare = RecommenderTask.prepare

    def prepare_amid_writers(*arguments):
        table.append(day(3))
        prepare(*arguments)
        table.append(day(4))

    monkeypatch.setattr(RecommenderTask, "prepare", prepare_amid_writers)
    run = train(table, tmp_path / "run")
    (run / "metrics.json").unlink()
    assert_same(days(0, 1, 2), log_of(train(table, run))[0])
    with pytest.raises(InputError, match="the data's content"):
        train(table, run)


def test_a_run_that_resumes_keeps_the_version_of_a_side_table(table, tmp_path):
    def with_groups():
        settings = SMALL | {"data.path": table.path, "data.user_groups": str(tmp_path / "groups")}
        return lightning_ccf.train("recommender", settings, out=tmp_path / "run")

    write_deltalake(tmp_path / "groups", pa.table({"user": ["u1", "u2"], "tier": ["a", "b"]}))
    first = with_groups()
    (tmp_path / "run/metrics.json").unlink()
    write_deltalake(tmp_path / "groups", pa.table({"user": ["u3"], "tier": ["b"]}), mode="append")
    pd.testing.assert_frame_equal(with_groups(), first)


def test_deltas_renamed_columns_are_read_by_their_names(tmp_path):
    (table := Delta(tmp_path, configuration={"delta.columnMapping.mode": "name"})).append(day(0))
    assert "user" not in pq.read_schema(DeltaTable(table.path).file_uris()[0]).names
    assert_same(rows_at(table.path), days(0))


def test_deltas_deletion_vectors_are_applied_in_every_part(tmp_path, monkeypatch):
    """The library writes no such vector, so this one follows the protocol's text."""
    monkeypatch.setattr(blocks, "PART_ROWS", 50)
    path, dropped = tmp_path / "a table", [0, 49, 50, 120]
    options = {"configuration": {"delta.enableDeletionVectors": "true"}}
    rows = day(0).set_column(0, "user", day(0)["user"].cast(pa.string_view()))
    write_deltalake(path, rows, writer_properties=WriterProperties(max_row_group_size=50), **options)
    vector = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(dropped).serialize()
    stored = tmp_path / "vector.bin"
    stored.write_bytes(struct.pack(">BI", 1, len(vector)) + vector + struct.pack(">I", zlib.crc32(vector)))
    log = path / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    about = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1, "sizeInBytes": len(vector)}
    commit = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": about | {"cardinality": len(dropped)}}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert len(open_source(SourceConfig(), path).parts) == 4
    assert_same(rows_at(path), days(0).drop(dropped))


def test_icebergs_metadata_file_or_hint_names_a_version_and_a_tie_is_refused(tmp_path):
    (table := Iceberg(tmp_path)).append(day(0))
    first = Path(table.table.metadata_location.removeprefix("file://"))
    table.append(day(1))
    assert_same(rows_at(first), days(0))
    last = Path(table.table.metadata_location.removeprefix("file://"))
    last.with_name(f"{last.name[:5]}-lost-the-race.metadata.json").write_bytes(first.read_bytes())
    with pytest.raises(InputError, match="metadata_location"):
        rows_at(table.path)
    first.with_name("version-hint.text").write_text(f"{int(first.name[:5])}\n")
    assert_same(rows_at(table.path), days(0))


@pytest.mark.parametrize("pattern", ["*.parquet", "*.json"])
def test_a_damaged_table_is_told_without_a_traceback(table, pattern, lccf, tmp_path):
    for file in Path(table.path).rglob(pattern):
        file.write_bytes(file.read_bytes()[:100])
    outcome = lccf("prepare", "recommender", f"data.path={table.path}", "--out", tmp_path / "out")
    assert outcome.status == 2 and table.path in outcome.err and "Traceback" not in outcome.err


def test_a_table_is_read_from_s3(tmp_path, monkeypatch):
    with flaky_s3(copy_cap=1000) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        (table := Delta(tmp_path)).append(day(0))
        table.delete("user = 'u7'")
        for file in Location.of(table.path).children(recursive=True):
            Location.of(file.path.replace(table.path, "s3://bucket/table")).write_bytes(file.read_bytes())
        assert_same(rows_at("s3://bucket/table"), days(0).query("user != 'u7'"))
