"""Which engine is chosen, and the mistakes that are told before Ray starts."""

import socket
import subprocess
import sys

import pytest

from lightning_ccf import InputError
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.runtime.engines import SMALL_INPUT, engine_for, uses_ray


@pytest.mark.parametrize(
    ("scaling", "size", "expected"),
    [
        ({}, SMALL_INPUT - 1, False),
        ({"use_gpu": True}, 0, False),
        ({"engine": "local"}, SMALL_INPUT, False),
        ({}, SMALL_INPUT, True),
        ({"workers": 2}, 0, True),
        ({"address": "auto"}, 0, True),
        ({"engine": "ray"}, 0, True),
        ({"worker_nodes": "role=train"}, 0, True),
        ({"data_nodes": "role=data"}, 0, True),
        ({"data_resources": {"CPU": 1}}, 0, True),
    ],
)
def test_the_choice_of_engine(scaling, size, expected):
    assert uses_ray(ScalingConfig(**scaling), size) is expected


@pytest.mark.parametrize(
    "place", [{"worker_nodes": "a=b"}, {"data_nodes": "a=b"}, {"data_resources": {"GPU": 1}}]
)
def test_the_local_engine_refuses_a_place_that_it_would_ignore(place):
    with pytest.raises(ValueError, match="use engine=ray"):
        ScalingConfig(engine="local", **place)


def test_a_ray_job_uses_its_cluster_unless_told_otherwise(monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert uses_ray(ScalingConfig(), 0)
    assert not uses_ray(ScalingConfig(engine="local"), 0)


def test_the_local_engine_does_not_import_ray():
    script = (
        "import sys\n"
        "from lightning_ccf.runtime.engines import ScalingConfig, engine_for\n"
        "with engine_for(ScalingConfig(), 0) as engine:\n"
        "    print(*engine.map(abs, [-1], 'x'), 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))

    def message(**scaling):
        with pytest.raises(InputError) as raised, engine_for(ScalingConfig(**scaling), 0):
            pass
        return str(raised.value)

    return message


def test_more_workers_than_cpus(refusal):
    assert "scaling.workers=9999 needs 9999 CPUs" in refusal(workers=9999, engine="ray")
    assert "needs 9999 CPUs" in refusal(threads=9999, engine="ray")


def test_an_address_where_nothing_listens(refusal):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"Cannot reach a Ray cluster at {address}" in refusal(address=address)


def test_an_address_of_the_wrong_kind(refusal):
    assert "lccf submit" in refusal(address="http://127.0.0.1:8265")
    assert "not HOST:PORT" in refusal(address="head")
