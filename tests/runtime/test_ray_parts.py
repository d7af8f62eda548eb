"""The parts of the Ray engine that need no cluster."""

import ast
import asyncio
import threading
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import lightning_ccf
from lightning_ccf.core.config import ScalingConfig, label_selector
from lightning_ccf.runtime.ray import internals, job_client, ranks
from lightning_ccf.runtime.ray.blocks import from_block, to_block
from lightning_ccf.runtime.ray.job_client import _run_beside_any_event_loop
from lightning_ccf.runtime.ray.node_survey import gpu_checker, problems
from lightning_ccf.runtime.ray.ranks import interface_with
from lightning_ccf.runtime.ray.resources import has_labels


@dataclass(frozen=True)
class Piece:
    items: np.ndarray
    fields: dict
    step: int


def test_a_block_has_a_typed_column_for_each_array_and_gives_the_pieces_back():
    pieces = [
        Piece(np.arange(6, dtype=np.int32).reshape(2, 3).T, {"mask": np.array([True, False]), "no": None}, 7),
        Piece(np.zeros((0, 4), np.int32), {"edits": [np.ones(3, np.float16), np.array(2**63, np.uint64)]}, 8),
    ]
    block = to_block(pieces)
    assert block["items:int32"].to_pylist() == [[0, 3, 1, 4, 2, 5], []]
    assert block.schema.field("fields.mask:bool").type == pa.large_list(pa.bool_())
    for whole in (block, pa.concat_tables([block.slice(0, 1), block.slice(1)])):
        back = from_block(whole)
        assert repr(back) == repr(pieces)
        assert back[0].items.flags.writeable
    assert repr(from_block(block.slice(1))) == repr(pieces[1:])


@pytest.mark.parametrize(
    ("selector", "holds"),
    [
        ("a=1,b=x", True),
        ("a=2", False),
        ("c=!1", True),
        ("a=in(1, 2),b=!in(y,z)", True),
        ("b=!in(x,y)", False),
    ],
)
def test_labels_are_matched_by_rays_rules(selector, holds):
    assert has_labels({"a": "1", "b": "x"}, label_selector(selector)) == holds


def test_only_one_file_uses_rays_private_parts():
    def is_private(dotted):
        return any(part.startswith("_") and not part.endswith("__") for part in dotted.split("."))

    found = []
    for file in (Path(lightning_ccf.__file__).parent / "runtime/ray").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())) if file.name != "internals.py" else ():
            if isinstance(node, ast.ImportFrom):
                found += [name for each in node.names if is_private(name := f"{node.module}.{each.name}")]
            elif isinstance(node, ast.Import):
                found += [each.name for each in node.names if is_private(each.name)]
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                found += [ast.unparse(node)] * (ast.unparse(node.value) not in ("self", "os"))
    assert found == []


def test_each_private_part_may_be_gone(monkeypatch):
    def gone(module):
        raise ImportError(module)

    monkeypatch.setattr(internals, "import_module", gone)
    with internals.settings_read_anew(["ENABLE_RAY_CLUSTER"]):
        internals.pace_scheduler(object(), 1)
    assert not internals.has_fixed_size()


def test_a_head_that_stops_answering_is_not_waited_for(monkeypatch):
    class Head(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/api/version":
                released.wait(60)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"ray_version": "2.9.0"}')

    released = threading.Event()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a-token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Head) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            jobs = job_client.Jobs(f"http://127.0.0.1:{server.server_port}")
            with pytest.raises(lightning_ccf.InputError, match=r"The cluster runs Ray 2\.9\.0"):
                jobs.start("true", Path(), "true")
            monkeypatch.setattr(job_client, "_ANSWER_SECONDS", 0.1)
            with pytest.raises(lightning_ccf.LccfError, match="no answer in"):
                jobs.listed()
        finally:
            released.set()
            server.shutdown()


def test_a_job_can_be_followed_inside_a_running_event_loop():
    lines = []

    async def read():
        await asyncio.sleep(0)
        lines.append("read")

    async def notebook_cell():
        _run_beside_any_event_loop(read())

    asyncio.run(notebook_cell())
    assert lines == ["read"]


def test_gloo_is_given_the_interface_that_has_the_nodes_address():
    assert interface_with("127.0.0.1") in ("lo", "lo0")
    assert interface_with("127.0.1.1") is None


def test_nccl_is_given_its_device_its_interface_and_longer_than_any_wait_for_room(monkeypatch, tmp_path):
    import torch

    alone = {"world_rank": 0, "world_size": 1, "local_rank": 0, "local_world_size": 1}
    context = SimpleNamespace(**{f"get_{name}": lambda value=value: value for name, value in alone.items()})
    given, variables = {}, {"TMPDIR": str(tmp_path)}
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("ray.train.get_context", lambda: context)
    monkeypatch.setattr("ray.train.torch.get_device", lambda: torch.device("cuda", 3))
    monkeypatch.setattr(ranks, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(ranks, "broadcast_from_rank_zero", lambda value: value)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda name, **options: given.update(options))
    ranks.join_ranks(ScalingConfig(use_gpu=True, wait_minutes=90))
    assert given["device_id"].index == 3 and variables["NCCL_SOCKET_IFNAME"] in ("=lo", "=lo0")
    assert given["store"].timeout == given["timeout"] > timedelta(minutes=90)


def test_a_gpu_that_torch_cannot_use_is_a_problem():
    import torch

    fault = gpu_checker()()
    assert (fault is None) == torch.cuda.is_available()
    found = problems([{"node": "a", "versions": {}, "storage": {}, "gpu_fault": fault}])
    assert [fault in line for line in found] == [True] * (fault is not None)


def test_a_trial_that_a_searcher_cannot_take_is_named(capsys):
    from ray.tune.search.optuna import OptunaSearch

    from lightning_ccf.core.task import Goal
    from lightning_ccf.runtime.ray.tune_adapters import OwnSearcher

    rate = SimpleNamespace(low=0.1, high=1.0, log=False, choices=None)
    searcher = OwnSearcher(OptunaSearch(), {"rate": rate}, Goal("score", "max"))
    searcher.learn(0, {"rate": 0.5}, {"score": 1.0})
    assert "cannot be told" not in capsys.readouterr().err
    searcher.learn(1, {}, {"score": 1.0})
    assert "did not draw trial 1, and cannot be told of it" in capsys.readouterr().err
