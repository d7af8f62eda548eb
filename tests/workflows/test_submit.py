"""What `lccf submit` settles without a cluster."""

import shlex
import socket

import pytest
import yaml

from lightning_ccf.tasks import config_from
from lightning_ccf.workflows.remote_command import remote_command

TRAIN = ["train", "forecaster", "data.path=s3://bucket/table.csv"]


@pytest.fixture
def closed_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def test_the_config_is_resolved_from_a_local_file_and_its_overrides(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("task: forecaster\nseed: 3\ndata: {path: /shared/table.csv}\n")
    remote = remote_command(["train", str(file), "--out", "/shared/a=b", "train.max_epochs=7"])
    assert remote.arguments("config.yaml") == ["train", "config.yaml", "--out", "/shared/a=b"]
    assert (remote.config.seed, remote.config.train.max_epochs) == (3, 7)


def test_a_local_search_space_travels_in_the_config(tmp_path):
    (tmp_path / "space.yaml").write_text("keys: {forecaster.a: [0.2, 0.5]}\n")
    remote = remote_command(["tune", "forecaster", f"tune.space={tmp_path}/space.yaml", "--out=/shared/a"])
    assert remote.config.tune.space == {"keys": {"forecaster.a": [0.2, 0.5]}}
    arms = f"compare.arms={{a: {{control: true, space: {tmp_path}/space.yaml}}}}"
    compared = remote_command(["compare", "recommender", arms, "--out=/shared/a"])
    assert compared.config.compare.arms["a"].space == remote.config.tune.space


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (TRAIN, "an --out that the cluster keeps"),
        ([*TRAIN, "--out", "run"], "--out is run, but the job runs elsewhere"),
        ([*TRAIN, "data.test_path=test.csv", "--out=/run"], "data.test_path is test.csv"),
        (["evaluate", "runs/first"], "The path after evaluate is runs/first"),
        ([*TRAIN, "train.max_epoch=1", "--out=/run"], "Did you mean train.max_epochs"),
        ([*TRAIN, "--outt=/run"], "No such option"),
        (["trian"], "No such command"),
        (["train", "--out=/run", "forecaster"], "CONFIG right after the verb"),
        ([*TRAIN, "data.path=s3://key:hunter2@bucket/x", "--out=/run"], "must not hold credentials"),
        (
            [*TRAIN, "logging.mlflow_uri=nonsense://me:hunter2@store", "--out=/run"],
            "must not hold a password",
        ),
        ([*TRAIN, "--out=/run"], "Cannot reach Ray's Jobs API"),
    ],
)
def test_mistakes_are_told_before_anything_is_submitted(lccf, closed_address, command, message):
    done = lccf("submit", "--address", closed_address, "--", *command)
    assert done.status == 2
    assert message in done.err
    assert "hunter2" not in done.err


@pytest.mark.parametrize(
    "arguments", [[], ["--list", "--stop", "a"], ["--list", "--detach"], ["--image", "a", "--", "doctor"]]
)
def test_options_that_do_not_go_together(lccf, closed_address, arguments):
    assert lccf("submit", "--address", closed_address, *arguments).status == 2


def test_the_rayjob_holds_the_config_and_a_pod_for_each_worker(lccf):
    out = "/shared/it's $HOME"
    scaling = ["scaling.workers=3", "scaling.use_gpu=true"]
    done = lccf("submit", "--emit-rayjob", "--image", "mine:1", "--", *TRAIN, *scaling, "--out", out)
    files, job = yaml.safe_load_all(done.out)
    assert shlex.split(files["data"]["command.sh"])[1:] == [
        "lccf",
        "train",
        "/etc/lccf/config.yaml",
        "--out",
        out,
    ]
    assert config_from(yaml.safe_load(files["data"]["config.yaml"])).scaling.workers == 3
    cluster = job["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert (workers["replicas"], container["image"]) == (3, "mine:1")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/shared"]
    head_volumes = cluster["headGroupSpec"]["template"]["spec"]["volumes"]
    assert {"name": "job", "configMap": {"name": files["metadata"]["name"]}} in head_volumes


def test_a_rayjob_is_refused_a_folder_that_no_pod_mounts(lccf):
    done = lccf("submit", "--emit-rayjob", "--", *TRAIN, "--out", "/shared-not/run")
    assert (done.status, done.out) == (2, "")
