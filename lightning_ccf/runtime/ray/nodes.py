"""Asking each node of the cluster what it has and what it sees."""

from collections.abc import Sequence
from typing import Any, cast

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.node_survey import NodeReport, gpu_checker, surveyor, witnesses_of

_ANSWER_SECONDS = 120
_NODE_ID = "ray.io/node-id"


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def this_node() -> dict[str, Any]:
    here = ray.get_runtime_context().get_node_id()
    return next(node for node in live_nodes() if node["NodeID"] == here)


def on_this_node() -> dict[str, str]:
    """A label selector."""
    return {_NODE_ID: ray.get_runtime_context().get_node_id()}


def on_node(node: str) -> dict[str, Any]:
    """Options of a task that fails, and does not wait, if its node is gone."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def survey_nodes(storage: Sequence[Location]) -> list[NodeReport]:
    """A report for each node, with its `cpus` and `gpus`. This process answers for its own, the first."""
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted(live_nodes(), key=lambda node: node["NodeID"] != here)
    with witnesses_of(storage) as witnesses:
        survey = surveyor(witnesses)
        task = ray.remote(num_cpus=0)(survey)
        answers = [task.options(**on_node(node["NodeID"])).remote() for node in nodes[1:]]
        reports = [
            survey(),
            *(_answer(node, answer) for node, answer in zip(nodes[1:], answers, strict=True)),
        ]
    return [
        {
            **report,
            "node": f"{report['node']} ({node['NodeManagerAddress']})",
            "cpus": node["Resources"].get("CPU", 0),
            "gpus": node["Resources"].get("GPU", 0),
            "id": node["NodeID"],
            "labels": {key: value for key, value in node["Labels"].items() if key != _NODE_ID},
        }
        for node, report in zip(nodes, reports, strict=True)
        if report is not None
    ]


def with_gpus_checked(reports: Sequence[NodeReport]) -> list[NodeReport]:
    """Adds `gpu_fault` for nodes with GPUs. The check reserves none, so it works on a busy cluster too."""
    unmasked = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    check = ray.remote(num_cpus=0, max_calls=1, runtime_env=unmasked)(gpu_checker())
    asked = {r["id"]: check.options(**on_node(r["id"])).remote() for r in reports if r["gpus"]}

    def fault(answer: Any) -> str | None:
        try:
            return cast(str | None, ray.get(answer, timeout=_ANSWER_SECONDS))
        except RayError as error:
            return f"the check ended in {type(error).__name__}."

    return [r | {"gpu_fault": fault(asked[r["id"]])} if r["id"] in asked else r for r in reports]


def _answer(node: dict[str, Any], answer: Any) -> NodeReport | None:
    try:
        report: NodeReport = ray.get(answer, timeout=_ANSWER_SECONDS)
    except RayError as error:
        if all(node["NodeID"] != live["NodeID"] for live in live_nodes()):
            return None
        reason = f"no answer in {_ANSWER_SECONDS} s" if isinstance(error, GetTimeoutError) else error
        raise LccfError(
            f"Node {node['NodeManagerAddress']} cannot run a task: {reason}\nCheck its logs and its network."
        ) from None
    return report
