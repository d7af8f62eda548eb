"""Jobs on a cluster that has only a head without CPUs, until Ray's autoscaler adds local nodes."""

import json
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from tests.distributed.clusters import LCCF, Cluster
from tests.distributed.small_runs import FORECASTER, metrics_of, write_table

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD = "f" * 51 + "00000"


@pytest.fixture
def submit(ray_token, tmp_path):
    """This is `ray.cluster_utils.AutoscalingCluster`, which cannot be used since it calls `ray stop`."""
    config = tmp_path / "autoscaling.json"
    with closing(Cluster([f"--autoscaling-config={config}"])) as cluster:
        worker = {"CPU": 2, "object_store_memory": 200_000_000}
        # Named as an external one, since Ray's wheel lacks the defaults file of the type `fake_multinode`.
        provider = {
            "type": "external",
            "module": PROVIDER,
            "gcs_address": cluster.address,
            "head_node_id": HEAD,
        }
        provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "launch_multiple"), True)
        settings = {
            "cluster_name": "autoscaling",
            "max_workers": 1,
            "provider": provider | {"disable_launch_config_check": True},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 1},
            },
            "auth": {},
            "upscaling_speed": 1.0,
            "idle_timeout_minutes": 5,
            "file_mounts": {},
            "cluster_synced_files": [],
            "file_mounts_sync_continuously": False,
        }
        for commands in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        ):
            settings[f"{commands}_commands"] = []
        config.write_text(json.dumps(settings))
        cluster.environment |= {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
        }
        cluster.add_node(cpus=0)
        # Ray's own client, with no code to ship: these nodes share one folder, so a new one would unpack
        # that code over the running driver's copy.
        command = ["ray", "job", "submit", "--address", cluster.jobs_address, "--", *LCCF]
        options = {"env": cluster.environment, "capture_output": True, "text": True, "timeout": 1000}
        yield lambda *words: subprocess.run([*command, *words], **options)


def test_a_training_gets_its_nodes(submit, tmp_path):
    table = write_table(tmp_path / "table.csv")
    done = submit("train", "forecaster", f"data.path={table}", *FORECASTER, "--out", tmp_path / "run")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Training with 1 CPU worker on 1 node." in done.stdout
    assert metrics_of(tmp_path / "run")["test_rows"] > 0


def test_a_search_gets_its_nodes(submit, lccf, tmp_path):
    """The data is prepared here, so that it is the first trial that makes the cluster grow."""
    words = [f"data.path={write_table(tmp_path / 'table.csv')}", *FORECASTER]
    assert lccf("prepare", "forecaster", *words, "--out", tmp_path / "data").status == 0
    words[0] = f"data.path={tmp_path / 'data'}"
    done = submit("tune", "forecaster", *words, "tune.trials=3", "--out", tmp_path / "search")
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(pd.read_parquet(tmp_path / "search/trials.parquet")["status"]) <= {"finished", "stopped"}
