"""`lccf serve` in a process of its own, asked over HTTP."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kubernetes_validate
import pandas as pd
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import lightning_ccf
from lightning_ccf.deploy.server.bodies import RecommendBody
from lightning_ccf.recommender.serving.request import Request
from tests.distributed.clusters import wait_until
from tests.forecasters import TINY, mixed_table
from tests.nights import ask, item_table, serving

TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def live(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "stock.txt").write_text("\n".join(item_table()["item"]))
    lightning_ccf.promote(shop, to=folder / "live")
    return folder / "live"


@pytest.fixture(scope="module")
def port(live):
    with serving(live, "--stock", live.parent / "stock.txt") as port:
        yield port


def assert_same(rows, frame):
    pd.testing.assert_frame_equal(pd.DataFrame(rows), frame, check_dtype=False, atol=1e-5)


def test_the_body_has_the_arguments_of_the_python_method():
    assert {name: each.default for name, each in RecommendBody.model_fields.items()} == vars(Request())


@pytest.mark.parametrize(
    "body",
    [
        {"users": ["h1", "nobody"], "k": 3},
        {
            "users": "h1",
            "where": ["price<=90"],
            "boost": {"brand=b1": 4},
            "at_most": {"aisle": 4},
            "new_only": True,
        },
        {"basket": ["p2", "p11"], "reasons": True, "at": "2026-05-01"},
        {"candidates": {"h1": ["p4", "p7"], "h2": ["p8"]}},
        {"history": [{"item": "p1", "rating": 5}, {"item": "p4", "rating": 2.5}]},
        {"similar": "p1", "where": {"aisle": ["dairy", "garden"]}},
    ],
)
def test_an_answer_is_the_python_methods(port, live, body):
    answer = ask(port, "/recommend", body)
    history = {"history": pd.DataFrame(body["history"])} if "history" in body else {}
    assert answer.status == 200, answer.body
    assert_same(answer.body, lightning_ccf.load(live).recommend(**body | history))


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{users", 422, "Invalid JSON"),
        (b'{"users": "\\ud800"}', 422, "Invalid JSON"),
        (b"[" * 100_000, 422, "Invalid JSON"),
        (b'{"users": "h1", "explore": NaN}', 422, "explore"),
        (b" " * (2**20 + 1), 413, "1,048,576 bytes"),
        ([], 422, "object"),
        ({}, 422, "Give either users"),
        ({"user": "h1"}, 422, "user: Extra inputs"),
        ({"users": "h1", "k": 0}, 422, "k: "),
        ({"users": ""}, 422, "An id is empty"),
        ({"users": list(range(101))}, 422, "at most 100 items"),
        ({"users": list(range(100)), "k": 51}, 422, "5,000 items in all"),
        ({"candidates": {str(n): ["p1"] for n in range(101)}}, 422, "101 lists"),
        ({"candidates": [{"user": "h1"}]}, 422, "`user` and `item`"),
        ({"users": "h1", "where": "price<=x"}, 422, "not a number"),
        ({"users": "h1", "where": "aisle=|"}, 422, "aisle"),
        ({"users": "h1", "items": "/etc/passwd"}, 422, "items: "),
        ({"users": "h1", "at": 10**30}, 422, "cannot be read"),
        ({"history": [{"item": None}]}, 422, "An id is empty"),
        ({"history": [{"item": "p1", "liked": "no"}]}, 422, "`liked`"),
        ({"history": [{"item": "p1", "liked": True}], "liked": [True]}, 422, "`liked`"),
        ({"history": [{"item": "p1", "rating": "good"}]}, 422, "ratings must be numbers"),
        ({"features": {"colour": 1}}, 422, "no feature 'colour'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_its_cause(port, body, status, words):
    answer = ask(port, "/recommend", body)
    assert (answer.status, words in answer.body["detail"]) == (status, True), answer.body


def test_health_metrics_and_the_description(port):
    def answered():
        families = text_string_to_metric_families(ask(port, "/metrics").body)
        samples = [
            each for family in families for each in family.samples if each.name == "lccf_requests_total"
        ]
        return {(each.labels["route"], each.labels["status"]): each.value for each in samples}

    before = answered().get(("recommend", "200"), 0)
    model = ask(port, "/recommend", {"users": "h1"}).model
    assert "Post to /recommend" in ask(port, "/forecast", {"rows": [{}]}).body["detail"]
    assert (answered()["recommend", "200"], answered()["forecast", "404"]) == (before + 1, 1)
    assert ask(port, "/health").body == {
        "status": "ok",
        "task": "recommender",
        "model": model,
        "up_to_date": True,
    }
    described = ask(port, "/openapi.json").body["paths"]["/recommend"]["post"]["requestBody"]
    assert described["content"]["application/json"]["schema"]["properties"]["k"]["maximum"] == 1000
    assert ask(port, "/recommend", {"users": "h1"}, {"Host": "shop.example"}).status == 403


def test_a_new_stock_list_is_taken_up_and_a_bad_one_is_not(port, live):
    def listed():
        return {row["item"] for row in ask(port, "/recommend", {"users": "h1", "k": 99}).body}

    whole = (stock := live.parent / "stock.txt").read_text()
    stock.write_text("p1\np2\n")
    wait_until(lambda: listed() == {"p1", "p2"}, "the new stock", 30)
    stock.write_text("")
    wait_until(lambda: not ask(port, "/health").body["up_to_date"], "the problem to show", 30)
    assert listed() == {"p1", "p2"}
    stock.write_text(whole)
    wait_until(lambda: len(listed()) == 90 and ask(port, "/health").body["up_to_date"], "the whole stock", 30)


def test_promotions_under_load_drop_no_request_and_mix_no_answer(port, live, shop, updated):
    body, stopped = {"users": ["h1", "h2", "h119"]}, threading.Event()
    wanted = {run: lightning_ccf.load(run).recommend(**body) for run in (shop, updated)}
    runs = {ask(port, "/health").body["model"]: shop}

    def keep_asking():
        answers = []
        while not stopped.wait(0.01):
            answers.append(ask(port, "/recommend", body))
        return answers

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for number, run in enumerate([updated, shop] * 10):
                runs[name := Path(lightning_ccf.promote(run, to=live, force=True, keep=0)).name] = run
                # Most promotions remove a model that the server may still be loading.
                if number % 5 == 4:
                    wait_until(lambda name=name: ask(port, "/recommend", body).model == name, "the swap", 60)
        finally:
            stopped.set()
    answers = [answer for client in clients for answer in client.result()]
    assert {answer.status for answer in answers} == {200}
    assert {runs[answer.model] for answer in answers} == {shop, updated}
    assert not wanted[shop].equals(wanted[updated])
    for model, rows in {(each.model, str(each.body)): (each.model, each.body) for each in answers}.values():
        assert_same(rows, wanted[runs[model]])


def test_a_forecaster_behind_a_token(tmp_path):
    rows = mixed_table(4, seed=3).drop(columns="y")
    lightning_ccf.train(
        "forecaster", TINY | {"forecaster.refit": False}, data=mixed_table(), out=tmp_path / "run"
    )
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    options, key = (
        {"quantiles": [0.1, 0.9], "randomized": True, "reasons": 1},
        {"Authorization": f"Bearer {TOKEN}"},
    )
    wanted = lightning_ccf.forecast(tmp_path / "run", {"forecaster.a": 0.5}, input=rows, **options)
    with serving(tmp_path / "run", "forecaster.a=0.5", env=os.environ | {"LCCF_TOKEN": TOKEN}) as port:
        assert_same(ask(port, "/forecast", {"rows": records} | options, key).body, wanted)
        columns = {name: [row[name] for row in records] for name in rows}
        assert_same(ask(port, "/forecast", {"input": columns} | options, key).body, wanted)
        for body, words in [
            ({"rows": [records[0] | {"size": "large"}, records[1]]}, "size"),
            ({"rows": [{"town": "Ely"}]}, "is needed"),
            ({"rows": [{}]}, "is needed"),
            ({"rows": {"size": [1], "age": [1, 2]}}, "one length"),
            ({"rows": "table.csv"}, "rows: "),
            ({"rows": records * 251}, "at most 1000"),
        ]:
            answer = ask(port, "/forecast", body, key)
            assert (answer.status, words in answer.body["detail"]) == (422, True), answer.body
        for headers in ({}, {"Authorization": "Bearer é"}, {"Authorization": f"Bearer {TOKEN}0"}):
            asked = [("/forecast", {"rows": records}), ("/metrics", None), ("/openapi.json", None)]
            assert [ask(port, *each, headers).status for each in asked] == [401] * 3
        assert ask(port, "/health").status == 200


@pytest.mark.parametrize("token", ["", "short"])
def test_it_does_not_listen_for_others_without_a_token(shop, lccf, monkeypatch, token):
    monkeypatch.setenv("LCCF_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *given, **options: pytest.fail("it would listen"))
    done = lccf("serve", shop, "--host", "0.0.0.0")
    assert (done.status, "LCCF_TOKEN" in done.err) == (2, True)


def test_a_port_in_use_is_named(shop, lccf, port):
    assert f"Cannot listen on 127.0.0.1, port {port}" in lccf("serve", shop, "--port", port).err


def test_the_rayservice_has_valid_pods_that_get_the_token_from_a_secret(lccf):
    done = lccf(
        "serve", "/shared/live", "ranker.name=ease", "--emit-rayservice", "--replicas", 3, "--items", 10**5
    )
    spec = yaml.safe_load(done.out)["spec"]
    (application,) = yaml.safe_load(spec["serveConfigV2"])["applications"]
    assert application["args"] == {"run": "/shared/live", "overrides": ["ranker.name=ease"]}
    (group,) = spec["rayClusterConfig"]["workerGroupSpecs"]
    assert group["replicas"] == application["deployments"][0]["num_replicas"] == 3
    assert "secretKeyRef" in group["template"]["spec"]["containers"][0]["env"][0]["valueFrom"]
    for each in (group, spec["rayClusterConfig"]["headGroupSpec"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **each["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
    assert "would not see live" in lccf("serve", "live", "--emit-rayservice").err
