import secrets
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.distributed.clusters import LCCF, Cluster
from tests.distributed.small_runs import RECOMMENDER, TWO_NODES, write_log


@pytest.fixture(scope="session")
def ray_token():
    """The token of every cluster that the tests start, in this process's environment."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config

    token = secrets.token_hex(16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", token)
        patch.setenv("RAY_AUTH_MODE", "token")  # It is the default from Ray 2.61 on.
        Config.initialize("")
        patch.setenv(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, "0")
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        AuthenticationTokenLoader.instance().reset_cache()
        yield token
    AuthenticationTokenLoader.instance().reset_cache()


@pytest.fixture(scope="session")
def ray_cluster(ray_token):
    """Two nodes of two CPUs on loopback, with the Jobs API. This process is not connected to it."""
    with closing(Cluster()) as cluster:
        cluster.add_node(role="a")
        cluster.add_node()
        yield cluster


@pytest.fixture(scope="session")
def recommender_command(tmp_path_factory):
    """The words of a small training of two stages on two nodes, without its --out."""
    log = write_log(tmp_path_factory.mktemp("log"))
    return ["train", "recommender", f"data.path={log}", *RECOMMENDER, *TWO_NODES]


@pytest.fixture(scope="session")
def submitted_run(ray_cluster, recommender_command, tmp_path_factory):
    """That training, submitted and left undisturbed: its `folder`, and what `lccf submit` printed."""
    folder = tmp_path_factory.mktemp("submitted") / "run"
    command = [*LCCF, "submit", "--address", ray_cluster.jobs_address, "--", *recommender_command]
    done = subprocess.run([*command, "--out", folder], capture_output=True, text=True, timeout=1100)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(folder=folder, out=done.stdout, err=done.stderr)
