"""The nightly tutorial's script as Ray jobs, and the server on Ray Serve."""

import os
import subprocess

import pytest
import yaml

import lightning_ccf
from lightning_ccf.runtime.ray.session import connection
from tests.distributed.clusters import free_port, wait_until
from tests.nights import BIN, ask, assert_night_passed, tutorials_shop

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]
TOKEN = "0123456789abcdef"


def test_a_night_of_ray_jobs_reaches_the_replica_of_an_emitted_rayservice(
    ray_cluster, lccf, tmp_path, monkeypatch
):
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    shop, port = tutorials_shop(lccf, tmp_path, monkeypatch), free_port()
    emitted = yaml.safe_load(lccf("serve", "/shared/live", "--emit-rayservice", "--replicas", 1).out)
    config = yaml.safe_load(emitted["spec"]["serveConfigV2"].replace("/shared/live", str(shop / "live")))
    # The pods get the token from a secret, and their proxies listen for other pods.
    config["applications"][0]["runtime_env"] = {"env_vars": {"LCCF_TOKEN": TOKEN}}
    config |= {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": port}}
    body, key = {"users": "u1", "k": 3}, {"Authorization": f"Bearer {TOKEN}"}

    with connection(ray_cluster.address):
        serve.start(proxy_location="HeadOnly", http_options=config["http_options"])
        try:
            serve.context._get_global_client().deploy_apps(ServeDeploySchema.model_validate(config))
            wait_until(lambda: ask(port, "/health").status == 200, "the replica", 300)
            assert (ask(port, "/recommend", body).status, ask(port, "/recommend", body, key).model) == (
                401,
                "000001",
            )

            command = ["sh", "nightly.sh", shop, "2027-01-02", ray_cluster.jobs_address]
            subprocess.run(command, env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}, check=True)
            assert_night_passed(shop)
            wait_until(lambda: ask(port, "/recommend", body, key).model == "000002", "the new model", 60)
            listed = [row["item"] for row in ask(port, "/recommend", body, key).body]
            assert listed == lightning_ccf.load(shop / "live").recommend(**body)["item"].tolist()
        finally:
            serve.shutdown()
    older = ["promote", tmp_path / "first", "--to", shop / "live"]
    assert lccf("submit", "--address", ray_cluster.jobs_address, "--", *older).status == 3
