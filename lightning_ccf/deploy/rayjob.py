"""`lccf submit --emit-rayjob`: a command as a KubeRay RayJob, on a cluster that is made for it."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import metadata
from typing import Any

from lightning_ccf import __version__
from lightning_ccf.core.config import label_selector
from lightning_ccf.core.config_loading import with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import digest
from lightning_ccf.deploy.pods import JobMemory, PodOptions, PodTemplate, as_yaml, volumes_for
from lightning_ccf.deploy.remote_command import RemoteCommand, remote_command
from lightning_ccf.store.config_files import config_yaml
from lightning_ccf.tasks import config_from

_FILES = "/etc/lccf"
# Beside a worker's own threads: the tasks that make its batches, and Ray's daemons.
_SPARE_CPUS = 3
_SPARE_CPUS_WITH_DATA_PODS = 1


def rayjob(command: Sequence[str], image: str | None = None, options: PodOptions | None = None) -> str:
    """Two YAML documents: a ConfigMap with the command and its config, and the RayJob that runs it."""
    options = options or PodOptions()
    remote = _with_roles(remote_command(command), options)
    volumes = volumes_for(remote.places)
    # The command is a file because KubeRay passes an entrypoint through more than one shell.
    files = {"command.sh": f"exec {shlex.join(['lccf', *remote.arguments(f'{_FILES}/config.yaml')])}\n"}
    if remote.config is not None:
        files["config.yaml"] = config_yaml(remote.config.plain()).decode()
    image = image or f"lightning-ccf:{__version__}-{'cuda' if remote.scaling.use_gpu else 'cpu'}"
    # KubeRay never runs a job of the same name again, even if it failed and now has more memory.
    name = f"lccf-{remote.verb}-{digest([files, image, asdict(options)])[:8]}"
    pod = PodTemplate(image, volumes, options.service_account)
    memory = JobMemory.of(remote.verb, remote.config, options.items)
    head = replace(pod, volumes={**pod.volumes, _FILES: {"name": "job", "configMap": {"name": name}}})
    groups = [_training_group(remote, pod, options, memory)]
    if options.data_pods:
        groups.append(_data_group(remote, pod, options, memory))
    job = {
        "entrypoint": f"sh {_FILES}/command.sh",
        "shutdownAfterJobFinishes": True,
        # The same command again resumes, so a lost head costs only the steps since the last checkpoint.
        "backoffLimit": remote.scaling.max_failures,
        "submitterPodTemplate": pod.submitter(),
        "rayClusterSpec": {
            "rayVersion": metadata.version("ray"),
            "authOptions": {"mode": "token"},
            "enableInTreeAutoscaling": groups[0]["minReplicas"] < groups[0]["maxReplicas"],
            "headGroupSpec": {
                "rayStartParams": memory.head_parameters,
                "template": head.of("ray-head", {"cpu": 2, "memory": memory.head}),
            },
            "workerGroupSpecs": groups,
        },
    }
    documents = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": files},
        {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": job},
    ]
    return as_yaml(documents)


def _with_roles(remote: RemoteCommand, options: PodOptions) -> RemoteCommand:
    """Data pods and training pods are told apart by labels: the config's, or else `role`."""
    if remote.scaling.selects_on_gpus:
        raise InputError(
            "scaling.data_resources asks for a GPU, and this job's cluster has GPUs only for its workers. "
            "Leave GPU out, or submit to a cluster of your own."
        )
    if not options.data_pods:
        if remote.scaling.data_nodes or options.data_selector:
            raise InputError("This job's cluster has no pods for data. Add --data-pods N.")
        return remote
    if remote.config is None:
        raise InputError(f"--data-pods makes batches for training, and {remote.verb} trains nothing.")
    roles = {
        "scaling.worker_nodes": remote.scaling.worker_nodes or "role=train",
        "scaling.data_nodes": remote.scaling.data_nodes or "role=data",
    }
    config = config_from(with_overrides(remote.config.plain(), roles))
    return replace(remote, config=config, scaling=config.scaling)


def _training_group(
    remote: RemoteCommand, pod: PodTemplate, options: PodOptions, memory: JobMemory
) -> dict[str, Any]:
    scaling, each = remote.scaling, options.gpus_per_pod
    if each > 1 and not scaling.use_gpu:
        raise InputError("--gpus-per-pod is given, but the command has no scaling.use_gpu=true.")
    spare = _SPARE_CPUS_WITH_DATA_PODS if options.data_pods else _SPARE_CPUS
    resources = {
        "cpu": each * ((scaling.threads or 1) + spare),
        "memory": memory.of_pod(workers=each, data_tasks=0 if options.data_pods else each * spare),
        **({"nvidia.com/gpu": each} if scaling.use_gpu else {}),
    }
    at_once = (remote.config.tune.parallel if remote.config and remote.verb == "tune" else None) or 1
    fewest, most = (math.ceil(at_once * n / each) for n in (scaling.min_workers, scaling.max_workers))
    template = pod.of("ray-worker", resources, options.selector, options.tolerations)
    return _group("workers", fewest, most, scaling.worker_nodes, memory, template)


def _data_group(
    remote: RemoteCommand, pod: PodTemplate, options: PodOptions, memory: JobMemory
) -> dict[str, Any]:
    resources = {"cpu": options.data_cpus, "memory": memory.of_pod(workers=0, data_tasks=options.data_cpus)}
    template = pod.of("ray-worker", resources, options.data_selector, options.tolerations)
    return _group("data", options.data_pods, options.data_pods, remote.scaling.data_nodes, memory, template)


def _group(
    name: str, fewest: int, most: int, selector: str | None, memory: JobMemory, template: dict[str, Any]
) -> dict[str, Any]:
    labels = label_selector(selector)
    if any(value.startswith(("!", "in(")) for value in labels.values()):
        raise InputError(
            f"Pods cannot be labelled {selector}. For --emit-rayjob, give plain KEY=VALUE pairs."
        )
    return {
        "groupName": name,
        "replicas": fewest,
        "minReplicas": fewest,
        "maxReplicas": most,
        **({"labels": labels} if labels else {}),
        "rayStartParams": memory.start_parameters,
        "template": template,
    }
