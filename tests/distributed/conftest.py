import secrets
from contextlib import closing

import pytest

from tests.distributed.clusters import Cluster


@pytest.fixture(scope="session")
def ray_token():
    """The token of every cluster that the tests start, in this process's environment."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader

    token = secrets.token_hex(16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", token)
        patch.setenv(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, "0")
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        AuthenticationTokenLoader.instance().reset_cache()
        yield token
    AuthenticationTokenLoader.instance().reset_cache()


@pytest.fixture(scope="session")
def ray_cluster(ray_token):
    """Two nodes of two CPUs on loopback, with the Jobs API. This process is not connected to it."""
    with closing(Cluster()) as cluster:
        cluster.add_node()
        cluster.add_node()
        yield cluster
