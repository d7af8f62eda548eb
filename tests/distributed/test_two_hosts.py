"""Jobs on two hosts in separate network namespaces, which share only an S3 server."""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.distributed.clusters import LCCF
from tests.distributed.hosts import COMPOSE, SECRET, Hosts, can_make_hosts
from tests.distributed.small_runs import FORECASTER, RECOMMENDER, metrics_of, write_log, write_table

pytestmark = pytest.mark.cluster
JOBS = "http://head:8265"
COPY = """
import os, sys, pyarrow.fs as fs
s3 = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
s3.create_dir("bucket")
ends = [(s3, end[5:]) if end.startswith("s3://") else (fs.LocalFileSystem(), end) for end in sys.argv[1:]]
(source, origin), (target, goal) = ends
for file in source.get_file_info(fs.FileSelector(origin, recursive=True)):
    if file.is_file:
        path = goal + file.path.removeprefix(origin)
        target.create_dir(os.path.dirname(path))
        fs.copy_files(file.path, path, source_filesystem=source, destination_filesystem=target)
"""


@pytest.fixture(scope="module")
def hosts(ray_token):
    if not can_make_hosts():
        pytest.skip("making network namespaces needs root and iproute2")
    folder = Path(tempfile.mkdtemp(prefix="h"))
    try:
        with closing(Hosts(folder)) as hosts:
            hosts.start()
            yield hosts
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("task", ["forecaster", pytest.param("recommender", marks=pytest.mark.exhaustive)])
def test_a_job_trains_from_s3_to_s3_and_no_credential_leaks(hosts, task, ray_token, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    data.mkdir()
    if task == "forecaster":
        name, settings = write_table(data / "table.csv").name, FORECASTER
    else:
        name, settings = Path(write_log(data)).name, RECOMMENDER
    hosts.check("head", sys.executable, "-c", COPY, data, f"s3://bucket/{task}")
    command = ["train", task, f"data.path=s3://bucket/{task}/{name}", *settings, "scaling.workers=2"]
    done = hosts.check(
        "worker", *LCCF, "submit", "--address", JOBS, "--", *command, "--out", f"s3://bucket/runs/{task}"
    )
    assert "Training with 2 CPU workers on 2 nodes." in done.stderr
    hosts.check("head", sys.executable, "-c", COPY, f"s3://bucket/runs/{task}", run)
    assert metrics_of(run)["workers"] == 2
    assert (run / "report.html").exists()

    for secret in (SECRET, ray_token):
        assert secret not in done.stdout + done.stderr
        assert [
            file for file in run.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()
        ] == []
    for host in ("head", "worker"):
        # Ray's own logs, the job's log and the shipped config are all on the host's disk.
        assert hosts.run(host, "grep", "-rlF", "--devices=skip", "lightning_ccf", hosts.disk).stdout
        assert hosts.run(host, "grep", "-rlF", "--devices=skip", SECRET, hosts.disk).stdout == ""


def test_a_folder_that_one_host_cannot_see_is_named_before_launch(hosts, tmp_path):
    table, out = write_table(tmp_path / "table.csv"), hosts.disk / "run"
    command = ["train", "forecaster", f"data.path={table}", *FORECASTER, "scaling.address=head:6379"]
    done = hosts.run("head", *LCCF, *command, "--out", out)
    assert done.returncode == 2, done.stderr
    assert f"Node worker (10.77.0.2) cannot see {out}" in done.stderr


def test_doctor_tells_the_shared_from_the_private(hosts, tmp_path):
    done = hosts.run("worker", *LCCF, "doctor", "--address", JOBS, "--json", tmp_path, hosts.disk)
    assert done.returncode == 2, done.stderr
    answer = json.loads(done.stdout)
    seen = [(node["node"].split()[0], node[str(tmp_path)], node[str(hosts.disk)]) for node in answer["nodes"]]
    assert seen == [("head", "seen", "seen"), ("worker", "seen", "not seen")]
    assert len(answer["problems"]) == 1


def test_the_compose_files_health_check_passes(hosts):
    kind, *command = yaml.safe_load(COMPOSE.read_text())["services"]["head"]["healthcheck"]["test"]
    assert (kind, hosts.run("head", *command).returncode) == ("CMD", 0)
