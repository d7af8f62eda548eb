import pytest

import lightning_ccf
from tests.forecasters import TINY, mixed_table


@pytest.fixture(scope="session")
def forecaster_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecaster") / "run"
    lightning_ccf.train("forecaster", TINY | {"data.hidden": "sex"}, data=mixed_table(2000), out=folder)
    return folder
