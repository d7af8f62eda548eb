"""Asking each node of the cluster what it has and what it sees."""

from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.node_survey import NodeReport, surveyor, witnesses_of

_ANSWER_SECONDS = 120


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_this_node() -> dict[str, str]:
    """A label selector."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def survey_nodes(storage: Sequence[Location]) -> list[NodeReport]:
    """A report for each node, with its `cpus` and `gpus`. This process answers for its own, the first."""
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted(live_nodes(), key=lambda node: node["NodeID"] != here)
    with witnesses_of(storage) as witnesses:
        survey = surveyor(witnesses)
        task = ray.remote(survey).options
        asked = [
            task(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            for node in nodes[1:]
        ]
        answers = [question.remote() for question in asked]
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
        }
        for node, report in zip(nodes, reports, strict=True)
        if report is not None
    ]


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
