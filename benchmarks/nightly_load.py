"""The studies of `benchmarks.nightly` that put a model or its server under load."""

import gc
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import lightning_ccf
from benchmarks.markdown import header, row

LCCF = [sys.executable, "-m", "lightning_ccf"]
RULES = {
    "where": ["price<=10", "department!=DRUG GM"],
    "boost": "brand=Private:1.5",
    "at_most": "product_category=2",
    "new_only": True,
}
_RATE, _SECONDS, _IN_STOCK, _PROMOTIONS = 200, 20, 0.8, 20


@contextmanager
def server(*arguments):
    """`lccf serve` on the first core, while this process keeps to the others. Yields its port."""
    first, *others = cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [first])
    with subprocess.Popen(
        [*LCCF, "serve", *arguments, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as child:
        os.sched_setaffinity(0, others)
        try:
            yield int(next(filter(None, (re.search(r"127.0.0.1:(\d+)", line) for line in child.stderr)))[1])
        finally:
            child.kill()
            os.sched_setaffinity(0, cores)


def load(port, body_of, rate, goes_on):
    """Send requests on a fixed schedule, whether or not the earlier ones are answered.

    Returns each one's number, status, model, rows, and seconds from when it was due.
    """
    own = threading.local()
    # A collection here would count as the server's delay.
    gc.freeze()

    def ask(number, due):
        own.connection = getattr(own, "connection", None) or http.client.HTTPConnection("127.0.0.1", port)
        try:
            own.connection.request("POST", "/recommend", json.dumps(body_of(number)).encode())
            rows = (response := own.connection.getresponse()).read()
        except OSError:
            own.connection = None
            return number, 0, None, b"", time.perf_counter() - due
        return number, response.status, response.getheader("X-Model"), rows, time.perf_counter() - due

    with ThreadPoolExecutor(8) as pool:
        started, asked = time.perf_counter(), []
        while goes_on(len(asked)):
            time.sleep(max(0, (due := started + len(asked) / rate) - time.perf_counter()))
            asked.append(pool.submit(ask, len(asked), due))
    return [each.result() for each in asked]


def _users(model):
    known = [
        user for shard in range(model.log.log.shards) for user in model.log.sequences(shard).users.to_pylist()
    ]
    return np.random.default_rng(0).permutation(known).tolist()


def _times(seconds):
    return "{:.1f}, {:.1f}".format(*1000 * np.quantile(seconds, [0.5, 0.99]))


def requests(runs, work):
    torch.set_num_threads(1)
    header("Log", "Request", "Median and 99th percentile, ms")
    for name, run in runs.items():
        model = lightning_ccf.load(run)
        ids, users = model.saved.catalogue.ids.to_pylist(), _users(model)
        stock = [
            item
            for item, draw in zip(ids, np.random.default_rng(0).random(len(ids)), strict=True)
            if draw < _IN_STOCK
        ]
        (work / "stock.txt").write_text("\n".join(stock))
        model.warm_up()
        for label, in_stock, rules in (
            ("plain", None, {}),
            ("with rules", stock, RULES),
            ("with reasons too", stock, RULES | {"reasons": True}),
        ):
            model.set_stock(in_stock)
            seconds = []
            for user in users[:1000]:
                started = time.perf_counter()
                model.recommend(user, **rules)
                seconds.append(time.perf_counter() - started)
            row(name, f"Python, {label}", _times(seconds))
        with server(run, "--stock", work / "stock.txt") as port:

            def body_of(number, users=users):
                return {"users": users[number % len(users)], **RULES}

            load(port, body_of, 20, lambda number: number < 20)
            for rate in (_RATE // 2, _RATE):
                answers = load(port, body_of, rate, lambda number, rate=rate: number < rate * _SECONDS)
                assert {answer[1] for answer in answers} == {200}
                row(name, f"HTTP with rules, {rate} a second", _times([answer[-1] for answer in answers]))


def promotions(runs, work):
    """Two runs are promoted in turn under load. Then promotions are killed at different moments."""
    shutil.rmtree(live := work / "swapped", ignore_errors=True)
    models = [lightning_ccf.load(run) for run in runs]
    users = _users(models[0])[:50]
    wanted = [[model.recommend(user, **RULES)["score"].to_numpy() for user in users] for model in models]
    sources = {Path(lightning_ccf.promote(runs[0], to=live)).name: 0}

    def promote(number):
        return subprocess.Popen(
            ["nice", "-n", "19", *LCCF, "promote", runs[number % 2], "--to", live, "--force"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def promote_all():
        for number in range(1, _PROMOTIONS + 1):
            sources[Path(promote(number).communicate()[0].strip()).name] = number % 2
        time.sleep(5)

    with server(live) as port:
        (promoter := threading.Thread(target=promote_all)).start()
        answers = load(
            port,
            lambda number: {"users": users[number % len(users)], **RULES},
            _RATE // 2,
            lambda _: promoter.is_alive(),
        )
    sound = [answer for answer in answers if answer[1] == 200]
    mixed = sum(
        not np.allclose(
            [each["score"] for each in json.loads(rows)],
            wanted[sources[model]][number % len(users)],
            atol=1e-4,
        )
        for number, _, model, rows, _ in sound
    )
    header(
        "Promotions", "Models that answered", "Requests", "Dropped", "Mixed", "Median and 99th percentile, ms"
    )
    row(
        len(sources) - 1,
        len({each[2] for each in sound}),
        len(answers),
        len(answers) - len(sound),
        mixed,
        _times([each[-1] for each in answers]),
    )

    outcomes = {"old": 0, "new": 0}
    for delay in np.linspace(0, 0.5, _PROMOTIONS):
        before, copies = lightning_ccf.load(live).saved.folder, set(os.listdir(live / "models"))
        with promote(1) as child:
            while child.poll() is None and set(os.listdir(live / "models")) <= copies:
                time.sleep(0.001)
            time.sleep(delay)
            child.kill()
        model = lightning_ccf.load(live)
        assert any(np.allclose(model.recommend(users[0], **RULES)["score"], each[0]) for each in wanted)
        outcomes["old" if model.saved.folder == before else "new"] += 1
    promote(0).communicate()
    print(f"\nCurrent after each kill: {outcomes}. The next promotion leaves {os.listdir(live / 'models')}.")
