"""What the tests of the nightly work share: a shop's log in two parts, and a real server to ask."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import lightning_ccf
from tests.distributed.clusters import LCCF
from tests.manual import run_examples
from tests.shops import AISLES, ITEMS, shop_log

_LOG = shop_log()
EARLY, LATE = _LOG[_LOG["time"] < "2026-04-08"], _LOG[_LOG["time"] >= "2026-04-08"]
QUICK = {"ranker.horizon": "next", "train.max_epochs": 1}
PAGE = Path(__file__).parents[1] / "docs/tutorials/nightly.md"
BIN = Path(sys.executable).parent


def item_table():
    numbers = np.arange(ITEMS)
    return pd.DataFrame(
        {
            "item": [f"p{n}" for n in numbers],
            "aisle": [AISLES[n % 3] for n in numbers],
            "brand": [None if n % 10 == 9 else f"b{n % 7}" for n in numbers],
            "tags": ["fresh|local" if n % 4 == 0 else ("fresh", "local", "dry")[n % 4 - 1] for n in numbers],
            "price": np.where(numbers == 5, np.nan, (numbers * 37 % 90) * 1.25 + 0.5),
            "added": [f"2025-{1 + n % 12:02}-15" for n in numbers],
        }
    )


def ask(port, path, body=None, headers=()):
    """A GET, or a POST of JSON or of bytes."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, content, dict(headers))
        response = connection.getresponse()
        text = response.read().decode()
    is_json = "json" in response.getheader("Content-Type", "")
    model = response.getheader("X-Model")
    return SimpleNamespace(status=response.status, model=model, body=json.loads(text) if is_json else text)


@contextmanager
def serving(*arguments, program=LCCF, **options):
    """`lccf serve` in a process of its own, on loopback. Yields its port."""
    command = [*program, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            said = ""
            while not (found := re.search(r"on http://127.0.0.1:(\d+)", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            yield int(found[1])
        finally:
            server.kill()


def bytes_on_disk(*folders):
    """Files that are links to each other count once, as for `du`."""
    found = [file.stat() for folder in folders for file in folder.rglob("*") if file.is_file()]
    return sum({each.st_ino: each.st_size for each in found}.values())


def tutorials_shop(lccf, folder, monkeypatch):
    """Follow the nightly tutorial up to its first night."""
    monkeypatch.chdir(folder)
    run_examples(PAGE, lccf)
    return folder / "shop"


def assert_night_passed(shop):
    model = lightning_ccf.load(shop / "live")
    assert model.log.log.manifest["rows"] == len(pd.read_csv(shop / "log.csv")) + 30
    lists = pd.read_parquet(shop / "lists.parquet").query("user == 'u1'")
    assert lists["item"].tolist() == model.recommend("u1", new_only=True)["item"].tolist()
    assert not (shop / "tonight").exists()
