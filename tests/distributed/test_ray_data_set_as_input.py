import pytest

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.frames import stage_frame
from lightning_ccf.runtime.engines import engine_for
from tests.data.saved_logs import EVENTS, HEADER, ROWS, read

pytestmark = pytest.mark.cluster


def test_a_ray_data_set_gives_the_same_events_in_the_same_order(ray_cluster, tmp_path):
    import ray

    with engine_for(ScalingConfig(address=ray_cluster.address), 0):
        rows = ray.data.from_items(
            [dict(zip(HEADER, row, strict=True)) for row in ROWS], override_num_blocks=4
        )
        assert read(stage_frame(rows, Location.of(tmp_path))) == (EVENTS, [])
