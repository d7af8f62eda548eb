"""What would make a launch wait for ever or fail late: resources, versions and storage."""

from collections.abc import Sequence

import ray

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.internals import has_fixed_size
from lightning_ccf.runtime.ray.node_survey import problems
from lightning_ccf.runtime.ray.nodes import live_nodes, survey_nodes
from lightning_ccf.runtime.ray.resources import data_needs, worker_needs


def check_this_machine(scaling: ScalingConfig, cpus: int) -> None:
    needed = scaling.min_workers * (scaling.threads or 1)
    if needed > cpus:
        threads = f" with scaling.threads={scaling.threads}" if scaling.threads else ""
        raise InputError(
            f"scaling.workers={scaling.min_workers}{threads} needs {needed} CPUs, and this machine has "
            f"{cpus}. Ask for fewer, or run on a cluster with `lccf submit`."
        )


def check_resources(scaling: ScalingConfig) -> None:
    """For a cluster that will not grow."""
    needs, workers, total = worker_needs(scaling), scaling.min_workers, ray.cluster_resources()
    if needs.room() < workers:
        fix = "scaling.workers or scaling.threads" + (", set scaling.use_gpu=false" * scaling.use_gpu)
        fix += ", check scaling.worker_nodes" * bool(needs.labels)
        raise InputError(
            f"scaling.workers={workers}, with {needs} each, can never fit: Ray has "
            f"{total.get('CPU', 0):g} CPUs and {total.get('GPU', 0):g} GPUs, with room for {needs.room()} "
            f"such workers. Lower {fix}, or add nodes."
        )
    if (data := data_needs(scaling)) is None:
        return
    processes = workers * (scaling.data_tasks or 1) if data.resources else 1
    left = {name: total.get(name, 0) - workers * needs.resources.get(name, 0) for name in data.resources}
    if data.room() < processes or any(left[name] < processes * n for name, n in data.resources.items()):
        raise InputError(
            f"The batches could never be made: beside the workers, the cluster has no room for {processes} "
            f"of {data}. Correct scaling.data_nodes, scaling.data_resources or scaling.data_tasks, or add "
            "nodes. `lccf doctor` shows each node's labels."
        )


def check_cluster(scaling: ScalingConfig, storage: Sequence[Location]) -> None:
    # An autoscaler does not tell how far it may go, so it is asked for the workers and given time.
    if has_fixed_size():
        check_resources(scaling)
    here = ray.get_runtime_context().get_node_id()
    if all(node["NodeID"] == here for node in live_nodes()):
        return
    found = problems(survey_nodes(storage))
    if found:
        raise InputError("\n".join(found))
