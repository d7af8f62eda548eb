"""What `lccf submit` settles without a cluster."""

import shlex
import socket
from pathlib import PureWindowsPath

import pytest
import yaml

from lightning_ccf.core.storage import Location
from lightning_ccf.deploy.remote_command import remote_command
from lightning_ccf.running.opening import open_config
from lightning_ccf.tasks import load_config
from lightning_ccf.workflows.prepare import input_places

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
    assert load_config(yaml.safe_load(files["data"]["config.yaml"])).scaling.workers == 3
    cluster = job["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert (workers["replicas"], container["image"]) == (3, "mine:1")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/shared"]
    head_volumes = cluster["headGroupSpec"]["template"]["spec"]["volumes"]
    assert {"name": "job", "configMap": {"name": files["metadata"]["name"]}} in head_volumes


def groups_of(lccf, *options, command=TRAIN, settings=()):
    done = lccf("submit", "--emit-rayjob", *options, "--", *command, *settings, "--out", "s3://bucket/run")
    assert done.status == 0, done.err
    files, job = yaml.safe_load_all(done.out)
    cluster = job["spec"]["rayClusterSpec"]
    groups = {group["groupName"]: group for group in cluster["workerGroupSpecs"]}
    return load_config(yaml.safe_load(files["data"]["config.yaml"])).scaling, cluster, groups


def limits_of(group):
    return group["template"]["spec"]["containers"][0]["resources"]["limits"]


def emitted_job(lccf, *words):
    done = lccf("submit", "--emit-rayjob", *words, "--out", "s3://bucket/out")
    assert done.status == 0, done.err
    return list(yaml.safe_load_all(done.out))[1]


@pytest.mark.parametrize("verb", ["update", "recommend", "evaluate", "export"])
def test_a_command_that_opens_a_run_gets_the_memory_of_training(lccf, verb):
    opens = [verb, "s3://bucket/run", *["--data", "s3://bucket/new"] * (verb == "update")]
    trains = ["train", "recommender", "data.path=s3://bucket/log"]
    jobs = (emitted_job(lccf, "--items=10000000", "--", *words) for words in (trains, opens))
    training, opening = (limits_of(job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]) for job in jobs)
    assert opening["memory"] == training["memory"] == "69Gi"


def test_a_rayjob_with_more_memory_or_another_image_has_another_name(lccf):
    options = ("--items=1000", "--items=1000", "--items=9000000", "--image=mine:2")
    names = [emitted_job(lccf, option, "--", *TRAIN)["metadata"]["name"] for option in options]
    assert names[0] == names[1]
    assert len(set(names)) == 3


def test_an_elastic_rayjob_packs_gpus_into_pods_and_labels_its_data_pods(lccf):
    options = (
        "--gpus-per-pod 4 --data-pods 3 --service-account me --selector pool=a100 --data-selector pool=cpu"
    )
    scaling, cluster, groups = groups_of(
        lccf,
        *options.split(),
        "--toleration=spot=true:NoSchedule",
        settings=["scaling.workers=[2,9]", "scaling.use_gpu=true"],
    )
    workers, data = groups["workers"], groups["data"]
    assert (workers["minReplicas"], workers["maxReplicas"], cluster["enableInTreeAutoscaling"]) == (
        1,
        3,
        True,
    )
    assert (limits_of(workers)["nvidia.com/gpu"], "nvidia.com/gpu" in limits_of(data)) == (4, False)
    assert (scaling.worker_nodes, scaling.data_nodes) == ("role=train", "role=data")
    assert (workers["labels"], data["labels"], data["replicas"]) == ({"role": "train"}, {"role": "data"}, 3)
    head, *pods = (group["template"]["spec"] for group in (cluster["headGroupSpec"], workers, data))
    assert {pod["serviceAccountName"] for pod in (head, *pods)} == {"me"}
    assert [pod["nodeSelector"] for pod in pods] == [{"pool": "a100"}, {"pool": "cpu"}]
    spot = {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"}
    assert [spot in pod.get("tolerations", ()) for pod in (head, *pods)] == [False, True, True]


def test_a_pods_memory_holds_the_item_table_while_it_resumes(lccf):
    def gibibytes(items):
        groups = groups_of(lccf, "--items", items, command=["train", "recommender", "backbone.dim=127"])[2]
        return int(limits_of(groups["workers"])["memory"].removesuffix("Gi"))

    assert gibibytes(1000) <= 16
    assert gibibytes(2**25) - gibibytes(1000) >= 14 * 2**25 * 128 * 4 / 2**30


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (["--gpus-per-pod", "2"], [], "use_gpu"),
        ([], ["scaling.data_nodes=role=data"], "--data-pods"),
        ([], ["scaling.data_resources={GPU: 0.5}"], "GPUs only for its workers"),
        (["--selector", "pool"], [], "KEY=VALUE"),
        (["--toleration", "spot:Never"], [], "NoSchedule"),
        ([], ["scaling.workers=[3,2]"], "MIN at most MAX"),
        ([], ["scaling.worker_nodes=gpu"], "KEY=VALUE"),
    ],
)
def test_mistakes_in_a_rayjob(lccf, options, settings, message):
    done = lccf("submit", "--emit-rayjob", *options, "--", *TRAIN, *settings, "--out", "/shared/run")
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_windows_path_is_sent_with_forward_slashes():
    assert remote_command([*TRAIN, "--out", PureWindowsPath("/shared/run")]).rest == ["--out", "/shared/run"]


def test_on_a_cluster_a_presets_files_are_put_where_the_run_is(data_dir, tmp_path):
    here, there = (
        open_config("coat", more, None, Location.of(tmp_path)) for more in ([], ["scaling.address=auto"])
    )
    assert {place.parent for place in input_places(there)} == {Location.of(tmp_path / ".input")}
    assert len(input_places(there)) == len(input_places(here))
    assert there.check_input() == here.check_input()


def test_a_rayjob_is_refused_a_folder_that_no_pod_mounts(lccf):
    done = lccf("submit", "--emit-rayjob", "--", *TRAIN, "--out", "/shared-not/run")
    assert (done.status, done.out) == (2, "")
