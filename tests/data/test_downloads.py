import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from lightning_ccf import LccfError
from lightning_ccf.data.downloads import DATASETS, dataset_paths, with_dataset
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.log.config import LogConfig

CRIME_NAMES = DATASETS["crime"].downloads[1]


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(200 if self.server.content else 404)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def site(monkeypatch, tmp_path):
    """Every data set is pointed at this loopback server, which serves a made-up MovieLens."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("ml-100k/u.data", "1\t2\t3\t900000000\n")
        writer.writestr("ml-100k/u.user", "1|24|F|pilot|0\n2|50|M|cook|0\n")
        writer.writestr("../elsewhere", "x")
    server = HTTPServer(("127.0.0.1", 0), Site)
    server.content, server.requests = archive.getvalue(), 0
    url, checksum = (
        f"http://127.0.0.1:{server.server_port}/",
        "md5:" + hashlib.md5(server.content).hexdigest(),
    )
    for name, dataset in DATASETS.items():
        downloads = tuple(replace(download, url=url, checksum=checksum) for download in dataset.downloads)
        monkeypatch.setitem(DATASETS, name, replace(dataset, downloads=downloads))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def no_data(monkeypatch):
    monkeypatch.delenv("LCCF_DATA_DIR", raising=False)


def test_a_download_happens_once(site, no_data, tmp_path):
    paths = dataset_paths("ml-100k")
    assert (paths, site.requests) == (dataset_paths("ml-100k"), 1)
    assert pd.read_parquet(paths["user_groups"]).age.tolist() == ["under 25", "50 and over"]
    assert not list(tmp_path.rglob("elsewhere"))


@pytest.mark.parametrize(("content", "message"), [(b"other", "checksum"), (b"", "404")])
def test_a_wrong_or_failed_download_is_not_kept(site, no_data, tmp_path, content, message):
    site.content = content
    with pytest.raises(LccfError, match=f"{message}.*LCCF_DATA_DIR"):
        dataset_paths("ml-100k")
    assert not list(tmp_path.iterdir())


def test_only_known_and_unset_keys_are_filled(site, no_data):
    assert with_dataset(LogConfig(dataset="ml-100k", path="mine.csv")).user_groups is None
    assert site.requests == 0
    assert with_dataset(EventConfig(dataset="ml-100k")).path.endswith("u.data")
    assert with_dataset(LogConfig(dataset="ml-100k", user_groups="mine.csv")).user_groups == "mine.csv"


def test_coat_as_tables(site, data_dir):
    paths = dataset_paths("coat")
    train, test, users, items = (
        pd.read_parquet(paths[k]) for k in ("path", "test_path", "user_groups", "item_features")
    )
    assert (len(train), len(test), len(train.merge(test, on=["user", "item"]))) == (6960, 4640, 366)
    propensities = np.loadtxt(data_dir / "coat/propensities.ascii")
    np.testing.assert_array_equal(train[paths["propensity"]], propensities[train.user, train.item])
    assert (len(users), set(users.gender), len(items), site.requests) == (290, {"men", "women"}, 300, 0)


def test_crime_as_a_table(data_dir):
    paths = dataset_paths("crime")
    table = pd.read_parquet(paths["path"])
    assert (table.shape, table.columns[0], table.columns[-1]) == ((1994, 100), "population", paths["target"])
    names = CRIME_NAMES.checked_part(
        b"Prose above.\r\n" + (data_dir / "communities-crime/names").read_bytes()
    )
    assert CRIME_NAMES.checksum == "sha256:" + hashlib.sha256(names).hexdigest()
