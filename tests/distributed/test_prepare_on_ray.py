import pandas as pd
import pytest

from lightning_ccf import InputError, simulate
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log import buckets, scatter
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepare import prepare_log
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.simulator import output
from lightning_ccf.data.simulator.config import Simulation
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.runtime.local import LocalEngine
from tests.data.log.logs import files_of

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
