"""Google Cloud Storage and Azure, on their emulators. S3 has a file of its own."""

import io
import os
import pickle
import traceback

import pandas as pd
import pytest
from pyarrow.fs import AzureFileSystem

import lightning_ccf
from lightning_ccf import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.runtime.ray.storage import filesystem_for_ray
from lightning_ccf.store.overwriting import would_replace
from tests import emulators
from tests.recommenders import TINY


@pytest.fixture(scope="module", params=[emulators.google, emulators.azure])
def bucket(request):
    with request.param() as location:
        yield location


def test_folders_are_listed_and_deleted_though_nothing_marks_them(bucket):
    top, content = bucket / "listed", os.urandom(3_000_000)
    for name in ("a", "b/c", "b/d/e", "bb/f"):
        with (top / name).writer() as stream:
            stream.write(content)
    assert top.children() == [top / "a", top / "b", top / "bb"]
    assert (top / "b").is_folder() and (top / "b/d/e").read_bytes() == content
    (top / "b").delete()
    assert top.children(recursive=True) == [top / "a", top / "bb/f"]
    assert not (top / "b").exists() and (top / "none").children() == []


def test_a_glob_finds_files_in_every_folder(bucket):
    for day in (1, 2, 3):
        (bucket / f"days/day={day}/log.csv").write_bytes(b"user,item\nu%d,i1\n" % day)
    source = open_source(SourceConfig(), f"{bucket}/days/*/*.csv")
    assert source.sample()["day"].to_pylist() == ["1", "2", "3"]


def test_a_client_that_was_sent_to_another_process_reaches_the_same_store(bucket):
    (bucket / "sent/file").write_bytes(b"kept")
    sent = pickle.dumps(filesystem_for_ray(bucket))
    with pickle.loads(sent).open_input_file("shop/sent/file") as file:
        assert file.read() == b"kept"
    assert emulators.KEY.encode() not in sent


@pytest.mark.parametrize("bucket", [emulators.azure], indirect=True)
def test_a_refused_token_is_not_repeated(bucket, monkeypatch):
    name, token = "AZURE_STORAGE_CONNECTION_STRING", "SharedAccessSignature=sv=2020-08-04&sig=" + "hunter" * 2
    monkeypatch.setenv(name, os.environ[name].replace(f"AccountKey={emulators.KEY}", token))
    with pytest.raises(LccfError, match="sig=…") as raised:
        (bucket / "file").read_bytes()
    assert "hunterhunter" not in "".join(traceback.format_exception(raised.value))


def test_a_bucket_that_is_not_there_is_told_with_what_to_check(bucket):
    with pytest.raises(LccfError, match=r"(?s)Cannot write .*other.*\nCheck the (bucket|container)'s name"):
        Location.of(bucket.address.replace("shop", "other") + "/file").write_bytes(b"")


def test_a_whole_run_in_the_store_gives_the_lists_of_one_on_disk(bucket, simulated, tmp_path):
    log, lists = bucket / "log", []
    for file in Location.of(simulated["data.path"]).children():
        (log / file.name).write_bytes(file.read_bytes())
    for path, top in ((log, bucket), (simulated["data.path"], Location.of(tmp_path))):
        settings = TINY | {"data.path": str(path), "data.positive_from": simulated["data.positive_from"]}
        lightning_ccf.train("recommender", settings, out=str(top / "run"))
        lightning_ccf.export(str(top / "run"), out=str(top / "export"))
        lightning_ccf.recommend(str(top / "run"), all_users=True, out=str(top / "lists.csv"))
        lists.append(pd.read_csv(io.BytesIO((top / "lists.csv").read_bytes())))
    pd.testing.assert_frame_equal(*lists)
    assert len(lists[0]) > 1000 and (bucket / "export").children()
    with pytest.raises(InputError, match="the input"):
        lightning_ccf.recommend(str(bucket / "run"), all_users=True, out=str(log / "more.csv"))


def test_azures_two_spellings_are_one_place_and_other_stores_are_not():
    short = Location.of("az://shop/log.csv")
    assert would_replace(Location.of("abfss://shop@retail.dfs.core.windows.net/log.csv"), short)
    assert not would_replace(Location.of("gs://shop/log.csv"), short)


@pytest.fixture
def azure_client(monkeypatch):
    """What Arrow's client is made with. No request is sent."""
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)

    def made(address, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
        return AzureFileSystem.__reduce__(Location.of(address).filesystem)[1][0]

    return made


def test_azures_account_and_cloud_come_from_the_address(azure_client):
    client = azure_client("abfss://shop@retail.dfs.core.chinacloudapi.cn/a", SAS_TOKEN="sv=1&sig=x")
    assert (client["account_name"], client["sas_token"]) == ("retail", "?sv=1&sig=x")
    assert client["blob_storage_authority"] == ".blob.core.chinacloudapi.cn"
    assert client["dfs_storage_authority"] == ".dfs.core.chinacloudapi.cn"


@pytest.mark.parametrize(
    "variables",
    [
        {"ACCOUNT_NAME": "retail", "ACCOUNT_KEY": emulators.KEY},
        {"CONNECTION_STRING": f"AccountName=retail;AccountKey={emulators.KEY}"},
    ],
)
def test_an_accounts_key_is_used_for_that_account_alone(azure_client, variables):
    assert azure_client("az://shop/a", **variables)["account_key"] == emulators.KEY
    assert not azure_client("abfss://shop@other.dfs.core.windows.net/a")["account_key"]


def test_a_container_without_an_account_says_how_to_name_one(azure_client):
    with pytest.raises(InputError, match="AZURE_STORAGE_ACCOUNT_NAME"):
        azure_client("az://shop/a")
