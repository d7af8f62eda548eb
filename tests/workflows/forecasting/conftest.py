import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.frames import stage_frame
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.forecaster.audit.subjects import audit_given
from lightning_ccf.running.forecaster_inputs import config_for
from lightning_ccf.runtime.local import LocalEngine
from tests.forecasters import TINY, mixed_table


@pytest.fixture(scope="session")
def forecaster_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecaster") / "run"
    lightning_ccf.train("forecaster", TINY | {"data.hidden": "sex"}, data=mixed_table(2000), out=folder)
    return folder


@pytest.fixture
def findings_of(tmp_path):
    """An audit without its page, whose plots take most of the time."""

    def run(table, *settings):
        config = config_for(None, settings)
        path = stage_frame(table, Location.of(tmp_path)) if isinstance(table, pd.DataFrame) else table
        return audit_given(open_source(config.data, path), config, LocalEngine())

    return run
