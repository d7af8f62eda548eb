"""`lccf doctor`."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import inside_ray_job
from lightning_ccf.runtime.ray.node_survey import NodeReport, gpu_checker, problems, surveyor, witnesses_of

if TYPE_CHECKING:
    import pandas as pd


def doctor(paths: Sequence[str | os.PathLike[str]] = (), *, address: str | None = None) -> "pd.DataFrame":
    """A row a node: its resources, labels and versions, whether torch can use its GPUs,
    and whether it sees each of `paths`.

    `address` is a Jobs API's URL, or a head's HOST:PORT on one of its nodes; without it, this machine is
    looked at. `attrs["problems"]` lists what would stop a run.
    """
    import pandas as pd

    places = [Location.of(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if address is not None and "://" in address:
        rows, found = _through_a_job(places, address)
    else:
        unusable = {place: reason for place in places if (reason := _unusable(place))}
        reports = _survey([place for place in places if place not in unusable], address)
        rows, found = [_row(report) for report in reports], [*unusable.values(), *problems(reports)]
    table = pd.DataFrame(rows)
    table.attrs["problems"] = found
    return table


def _unusable(place: Location) -> str | None:
    try:
        with witnesses_of([place]) as witnesses:
            if place.exists() or witnesses.get(place.address, ("", None))[1] == 0:
                return None
    except LccfError as error:
        return " ".join(str(error).split())
    return f"{place} is not there, and cannot be made. Check the address and its rights."


def _survey(places: Sequence[Location], address: str | None) -> list[NodeReport]:
    if address is not None or inside_ray_job():
        from lightning_ccf.runtime.ray.nodes import survey_nodes, with_gpus_checked
        from lightning_ccf.runtime.ray.session import connection

        with connection(address):
            return with_gpus_checked(survey_nodes(places))
    import torch

    from lightning_ccf.runtime.ray.embedded import usable_cpus

    with witnesses_of(places) as witnesses:
        report = {**surveyor(witnesses)(), "cpus": usable_cpus(), "gpus": torch.cuda.device_count()}
    return [report | {"gpu_fault": gpu_checker()()} if report["gpus"] else report]


def _row(report: NodeReport) -> dict:
    return {
        "node": report["node"],
        "cpus": int(report["cpus"]),
        "gpus": int(report["gpus"]),
        "torch_uses_gpu": ("no" if report["gpu_fault"] else "yes") if report["gpus"] else "",
        "labels": ",".join(f"{key}={value}" for key, value in report.get("labels", {}).items()),
        "memory_gib": round(report["memory"] / 2**30),
        **{package: version or "missing" for package, version in report["versions"].items()},
        **{address: "not seen" if reason else "seen" for address, reason in report["storage"].items()},
    }


def _through_a_job(places: Sequence[Location], address: str) -> tuple[list[dict], list[str]]:
    from lightning_ccf.workflows.submit import follow_job, start_job

    lines: list[str] = []
    job = start_job(["doctor", "--json", *map(str, places)], address)
    try:
        follow_job(job, address, lines.append)
    except InputError:
        if not lines:
            raise
    answer = json.loads("".join(lines))
    return answer["nodes"], answer["problems"]
