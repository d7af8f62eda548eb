import logging
import re
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

from lightning_ccf import InputError, simulate
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import SHUFFLE_KEY, Noted
from lightning_ccf.data.log import buckets, scatter
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.layout import TEST
from lightning_ccf.data.log.merging import merge_log
from lightning_ccf.data.log.prepare import prepare_log
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.simulator import output
from lightning_ccf.data.simulator.config import Simulation
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.runtime.ray import shuffle
from tests.data.log.logs import START, files_of, prepared, random_log, saved

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def engine(ray_cluster):
    with engine_for(ScalingConfig(address=ray_cluster.address), 0) as engine:
        yield engine


@pytest.fixture
def log_keys(tmp_path, monkeypatch):
    """Several input files, buckets and shards. The driver alone reads these sizes."""
    monkeypatch.setattr(output, "_ROWS_PER_FILE", 4000)
    monkeypatch.setattr(scatter, "_BYTES_PER_TASK", 1)
    monkeypatch.setattr(buckets, "EVENTS_PER_SHARD", 1000)
    settings = simulate(12_000, out=tmp_path / "simulated", format="csv")
    return {key.removeprefix("data."): value for key, value in settings.items()}


def test_both_engines_simulate_the_same_files(tmp_path, engine, log_keys):
    simulation = Simulation.of(12_000, None, None, 0, "embedding", "csv")
    output.write_simulation(simulation, Location.of(tmp_path / "on-ray"), engine)
    assert files_of(tmp_path / "on-ray") == files_of(tmp_path / "simulated")


@pytest.mark.parametrize(
    "keys", [{"min_user_events": 15, "min_item_events": 8}, {"split": "random", "test_path": None}]
)
def test_both_engines_prepare_the_same_bytes(tmp_path, engine, log_keys, keys):
    for name, each in (("here", LocalEngine()), ("on-ray", engine)):
        prepare_log(LogConfig(**log_keys | keys), 0, Location.of(tmp_path / name), each)
    assert PreparedLog.open(Location.of(tmp_path / "on-ray")).shards > buckets.SHARDS_PER_BUCKET
    assert files_of(tmp_path / "on-ray") == files_of(tmp_path / "here")


def test_a_mistake_that_a_worker_finds_is_told_as_one(tmp_path, engine, log_keys):
    pd.DataFrame({"user": ["u1", "u1"], "group": ["a", "b"]}).to_csv(tmp_path / "groups.csv", index=False)
    config = LogConfig(**log_keys | {"user_groups": str(tmp_path / "groups.csv")})
    with pytest.raises(InputError, match="several rows for 'u1'"):
        prepare_log(config, 0, Location.of(tmp_path / "out"), engine)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_ray_data_reads_shuffles_and_writes_the_logs_rows(tmp_path, engine, log_keys, caplog):
    logging.getLogger("lightning_ccf").addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.DEBUG, "lightning_ccf"):
            prepare_log(LogConfig(**log_keys | {"test_path": None}), 0, Location.of(tmp_path / "out"), engine)
    finally:
        logging.getLogger("lightning_ccf").removeHandler(caplog.handler)
    stats = next(
        message for message in caplog.messages if message.startswith("Operator 1") and "Sort" in message
    )
    read, *later = re.split(r"^Operator \d+ ", stats, flags=re.MULTILINE)[1:]
    assert read.startswith("Read(reading_the_log)") and "Write" in later[-1].splitlines()[0]
    assert any(re.match(r"Sort", operator) for operator in later), stats
    rows = PreparedLog.open(Location.of(tmp_path / "out")).manifest["rows"]
    assert re.search(rf"Output num rows per block: .* {rows} total", read), stats


def test_ties_keep_their_order_and_ranges_without_users_are_written(tmp_path, engine, log_keys):
    """Nearly all events are one user's, at one time, in many files."""
    users = ["huge"] * 19_000 + ["a", "a", "a", "b", "b", "b"]
    frame = pd.DataFrame({"user": users, "item": np.arange(len(users)) % 997})
    (tmp_path / "log").mkdir()
    for start in range(0, len(frame), 2000):
        saved(frame[start : start + 2000], tmp_path / "log" / f"{start:05}.csv")
    config = LogConfig(path=str(tmp_path / "log"), split="random")
    for name, each in (("here", LocalEngine()), ("on-ray", engine)):
        prepare_log(config, 0, Location.of(tmp_path / name), each)
    assert files_of(tmp_path / "on-ray") == files_of(tmp_path / "here")


def test_both_engines_merge_an_update_alike_even_if_it_has_nothing_new(tmp_path, engine, log_keys):
    frame = random_log().sort_values("timestamp")
    old = prepared(tmp_path, frame[:1900])
    again = saved(frame[:1900], tmp_path / "again.csv")
    late = frame[1900:].assign(
        timestamp=lambda rows: rows.timestamp.mask(rows.index == rows.index[0], START * 2)
    )
    for path in (again, saved(late, tmp_path / "late.csv")):
        config = LogConfig(path=path, positive_from=4, max_rejected_share=0.1)
        for name, each in (("here", LocalEngine()), ("on-ray", engine)):
            merge_log(config, 0, old, TEST, Location.of(tmp_path / name), each)
        assert files_of(tmp_path / "on-ray") == files_of(tmp_path / "here")


def test_a_file_that_a_reader_finds_damaged_is_named_and_ray_says_nothing(tmp_path, engine, capfd):
    (log := tmp_path / "log").mkdir()
    for name in ("a", "b"):
        random_log(20_000).to_parquet(log / f"{name}.parquet", write_page_checksum=True)
    stored = bytearray((log / "b.parquet").read_bytes())
    stored[len(stored) // 2] ^= 0xFF
    (log / "b.parquet").write_bytes(stored)
    config = LogConfig(path=str(log), positive_from=4)
    with pytest.raises(InputError, match=r"b\.parquet") as raised:
        prepare_log(config, 0, Location.of(tmp_path / "out"), engine)
    assert any(entry.name == "unwrap" for entry in raised.traceback), "the driver found it first"
    assert "Traceback" not in "".join(capfd.readouterr())


def test_rows_that_a_lost_node_held_are_read_again_and_a_large_item_is_many_blocks(
    tmp_path, engine, ray_cluster, monkeypatch
):
    def reader(item):
        (tmp_path / f"{item}-{ray.get_runtime_context().get_node_id()}").touch()
        time.sleep(1)
        for start in range(item * 90_000, (item + 1) * 90_000, 30_000):
            numbers = np.arange(start, start + 30_000)
            table = pa.table({"n": numbers, SHUFFLE_KEY: (numbers % 4).astype(np.uint16)})
            yield Noted(table.sort_by(SHUFFLE_KEY), start)

    monkeypatch.setattr(shuffle, "_BLOCK_BYTES", 400_000)
    spot = ray_cluster.add_node(2, "spot")
    (doomed,) = (node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Labels"]["role"] == "spot")
    try:
        with engine.read(reader, range(24), "numbers", Location.of(tmp_path)) as rows:
            assert list(tmp_path.glob(f"*-{doomed}")) and rows._rows.num_blocks() > 24
            spot.kill()
            found = rows.by_range([0, 1, 2, 3], lambda _, table: table["n"].to_numpy(), "ranges")
    finally:
        ray_cluster.remove(spot)
    assert rows.notes == list(range(0, 24 * 90_000, 30_000))
    assert all(np.array_equal(numbers, np.arange(key, 24 * 90_000, 4)) for key, numbers in enumerate(found))
