import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.fs
import pytest
import torch

from lightning_ccf import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.store import run_lock
from lightning_ccf.store.run_folder import LOCK_FILE
from lightning_ccf.store.tensor_file import read_tensors, write_tensors
from tests.flaky_s3 import flaky_s3


@pytest.fixture(scope="module")
def store():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with flaky_s3(copy_cap=1000) as proxy:
            for name, value in proxy.environment.items():
                patch.setenv(name, value)
            yield proxy


def test_a_file_above_the_cap_on_copies_is_written_in_parts(store):
    file, content = Location.of("s3://bucket/large.gz"), os.urandom(11 * 2**20)
    with file.writer() as stream:
        stream.write(content)
    assert file.read_bytes() == content
    assert sum("partNumber" in path for path, _ in store.written) > 1
    with pytest.raises(OSError, match="Too large"):
        file.filesystem.move(file.path, "bucket/moved")


def test_a_tensor_file_above_the_cap_on_copies_is_read_back(store):
    file, weights = Location.of("s3://bucket/model/weights.safetensors"), {"table": torch.arange(1000)}
    write_tensors(file, weights)
    torch.testing.assert_close(read_tensors(file)[0], weights)


def test_a_failed_write_leaves_the_old_object(store):
    file = Location.of("s3://bucket/kept/file")
    file.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), file.writer() as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [(child.name, child.read_bytes()) for child in file.parent.children()] == [("file", b"old")]


@pytest.mark.parametrize("request_kind", ["write", "look", "list"])
def test_a_request_outlasts_more_errors_than_arrows_three_attempts(store, request_kind):
    file, before = Location.of("s3://bucket/patient/file"), store.refused
    file.write_bytes(b"there")
    store.fail_for(1)
    {"write": lambda: file.write_bytes(b"there"), "look": file.exists, "list": file.parent.children}[
        request_kind
    ]()
    assert store.refused - before > 3
    assert file.read_bytes() == b"there"


def test_a_client_sent_to_another_process_is_as_patient(store):
    file, before = Location.of("s3://bucket/sent/file"), store.refused
    file.write_bytes(b"there")
    client = pickle.loads(pickle.dumps(file.filesystem))
    store.fail_for(1)
    assert client.get_file_info(file.path).size == 5
    assert store.refused - before > 3


def test_a_store_that_is_not_there_is_told_without_the_long_wait(store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setattr(pyarrow.fs, "AwsDefaultS3RetryStrategy", lambda _: pytest.fail("it would wait"))
    with pytest.raises(LccfError, match="AWS_ENDPOINT_URL"):
        Location.of("s3://bucket/file").exists()


def test_on_aws_each_bucket_is_opened_in_its_own_region(store, monkeypatch):
    """Only clients are made here. No request is sent."""
    regions = {"near": "us-east-1", "far": "eu-west-2"}
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", regions.get)
    assert {name: Location.of(f"s3://{name}/file").filesystem.region for name in regions} == regions


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_run_whose_lease_was_taken_over_stops_and_leaves_it(store, in_a_thread):
    folder = Location.of(f"s3://bucket/taken-{in_a_thread}")

    def run():
        with run_lock.locked(folder):
            (folder / LOCK_FILE).write_bytes(b"another run")
            for _ in range(600):
                time.sleep(0.05)

    with pytest.raises(LccfError, match="Another run took over"), ThreadPoolExecutor() as pool:
        pool.submit(run).result() if in_a_thread else run()
    assert (folder / LOCK_FILE).read_bytes() == b"another run"


def test_a_run_stops_too_if_the_one_that_took_over_has_ended(store):
    folder = Location.of("s3://bucket/taken-and-left")
    with pytest.raises(LccfError, match="Another run took over"), run_lock.locked(folder):
        (folder / LOCK_FILE).delete()
        for _ in range(600):
            time.sleep(0.05)
    assert not (folder / LOCK_FILE).exists()


def test_a_lease_outlasts_errors_keeps_others_out_and_is_given_back(store):
    folder = Location.of("s3://bucket/held")
    with run_lock.locked(folder):
        store.fail_for(1)
        with pytest.raises(LccfError, match="Another run is using"), run_lock.locked(folder):
            pass
    assert not (folder / LOCK_FILE).exists()
