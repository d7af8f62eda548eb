import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data

from lightning_ccf import InputError
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading import blocks
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.runtime.engines import engine_for, stage_input
from lightning_ccf.runtime.ray.staging import write_data_set
from tests.data.saved_logs import EVENTS, HEADER, ROWS, read

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def connected(ray_cluster):
    with engine_for(ScalingConfig(address=ray_cluster.address), 0):
        yield


def test_a_ray_data_set_gives_the_same_events_in_the_same_order(tmp_path):
    rows = ray.data.from_items([dict(zip(HEADER, row, strict=True)) for row in ROWS], override_num_blocks=4)
    assert read(stage_input(rows, Location.of(tmp_path))) == (EVENTS, [])


def test_the_stored_files_do_not_depend_on_the_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "PART_ROWS", 70)
    table = pa.table({"user": [f"u{n % 13}" for n in range(1000)], "item": range(1000)})
    ways = [ray.data.from_arrow([table[n : n + size] for n in range(0, 1000, size)]) for size in (9, 333)]
    ways.append(ray.data.from_pandas(table.to_pandas().astype({"user": object})))
    paths = [stage_input(way, Location.of(tmp_path / str(number))) for number, way in enumerate(ways)]
    assert len({open_source(SourceConfig(path=path)).fingerprint for path in paths[:2]}) == 1
    for path in paths:
        assert pq.read_table(path).to_pydict() == table.to_pydict()


def test_the_workers_write_the_rows(tmp_path):
    def write(table, file):
        file.write_bytes(f"{os.getpid()} {len(table)}".encode())

    write_data_set(ray.data.range(100), write, Location.of(tmp_path))
    ((process, rows),) = (map(int, file.read_text().split()) for file in tmp_path.iterdir())
    assert (process != os.getpid(), rows) == (True, 100)


def test_a_data_set_without_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match="no rows"):
        stage_input(ray.data.range(10).filter(lambda row: False), Location.of(tmp_path))
