"""What would make a launch wait for ever or fail late: resources, versions and storage."""

from collections.abc import Mapping, Sequence

import ray

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.node_survey import problems
from lightning_ccf.runtime.ray.nodes import live_nodes, survey_nodes

_UNLIMITED = 10**6


def worker_resources(scaling: ScalingConfig) -> dict[str, float]:
    return {"CPU": scaling.threads or 1, **({"GPU": 1} if scaling.use_gpu else {})}


def check_this_machine(scaling: ScalingConfig, cpus: int) -> None:
    needed = scaling.min_workers * (scaling.threads or 1)
    if needed > cpus:
        threads = f" with scaling.threads={scaling.threads}" if scaling.threads else ""
        raise InputError(
            f"scaling.workers={scaling.workers}{threads} needs {needed} CPUs, and this machine has {cpus}. "
            "Ask for fewer, or run on a cluster with `lccf submit`."
        )


def check_resources(scaling: ScalingConfig) -> None:
    """An autoscaling cluster is judged by the size that it may grow to."""
    needs = worker_resources(scaling)
    now = sum(_workers_on(node["Resources"], needs) for node in live_nodes())
    if now >= scaling.min_workers:
        return
    limits = ray._private.state.state.get_cluster_config()
    grown = sum(
        _workers_on(group.resources, needs) * (_UNLIMITED if group.max_count < 0 else group.max_count)
        for group in (limits.node_group_configs if limits else ())
    )
    if grown < scaling.min_workers:
        total = ray.cluster_resources()
        each = " and ".join(f"{amount:g} {name}" for name, amount in needs.items())
        fix = "scaling.workers or scaling.threads" + (", set scaling.use_gpu=false" * scaling.use_gpu)
        raise InputError(
            f"scaling.workers={scaling.workers}, with {each} each, can never fit: Ray has "
            f"{total.get('CPU', 0):g} CPUs and {total.get('GPU', 0):g} GPUs, with room for {max(now, grown)} "
            f"such workers. Lower {fix}, or add nodes."
        )


def _workers_on(node: Mapping[str, float], needs: Mapping[str, float]) -> int:
    return int(min(node.get(name, 0) // amount for name, amount in needs.items()))


def check_cluster(scaling: ScalingConfig, storage: Sequence[Location]) -> None:
    check_resources(scaling)
    here = ray.get_runtime_context().get_node_id()
    if all(node["NodeID"] == here for node in live_nodes()):
        return
    found = problems(survey_nodes(storage))
    if found:
        raise InputError("\n".join(found))
