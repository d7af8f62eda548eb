"""`lccf submit --emit-rayjob`: a command as a KubeRay RayJob, on a cluster that is made for it."""

import shlex
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import yaml

from lightning_ccf import __version__
from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.config_loading import to_yaml
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import digest
from lightning_ccf.workflows.remote_command import remote_command

_FILES = "/etc/lccf"
_SHARED = "/shared"
# Beside a worker's own threads: the tasks that make its batches, and Ray's daemons.
_SPARE_CPUS = 3
_USER = 1000


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def rayjob(command: Sequence[str], image: str | None = None) -> str:
    """Two YAML documents: a ConfigMap with the command and its config, and the RayJob that runs it."""
    remote = remote_command(command)
    folders = [place for place in remote.places if place.startswith("/")]
    for folder in folders:
        if not f"{folder}/".startswith(f"{_SHARED}/"):
            raise InputError(
                f"The pods would not see {folder}. Use s3://, or a path under {_SHARED}, "
                "where the volume claim lccf-shared is mounted."
            )
    # The command is a file because KubeRay passes an entrypoint through more than one shell.
    files = {"command.sh": f"exec {shlex.join(['lccf', *remote.arguments(f'{_FILES}/config.yaml')])}\n"}
    if remote.config is not None:
        files["config.yaml"] = to_yaml(remote.config.plain()).decode()
    name = f"lccf-{remote.verb}-{digest(files)[:8]}"
    image = image or f"lightning-ccf:{__version__}-{'cuda' if remote.scaling.use_gpu else 'cpu'}"
    shared = {_SHARED: {"name": "shared", "persistentVolumeClaim": {"claimName": "lccf-shared"}}}
    volumes = shared if folders else {}
    head_volumes = {**volumes, _FILES: {"name": "job", "configMap": {"name": name}}}
    job = {
        "entrypoint": f"sh {_FILES}/command.sh",
        "shutdownAfterJobFinishes": True,
        # The same command again resumes, so a lost head costs only the steps since the last checkpoint.
        "backoffLimit": remote.scaling.max_failures,
        "rayClusterSpec": {
            "rayVersion": metadata.version("ray"),
            "authOptions": {"mode": "token"},
            "headGroupSpec": {
                "rayStartParams": {"num-cpus": "0", "dashboard-host": "0.0.0.0"},
                "template": _pod("ray-head", image, {"cpu": 2, "memory": "8Gi"}, head_volumes),
            },
            "workerGroupSpecs": [_workers(remote.scaling, image, volumes)],
        },
    }
    documents = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": files},
        {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": job},
    ]
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _workers(scaling: ScalingConfig, image: str, volumes: dict[str, Any]) -> dict[str, Any]:
    resources = {"cpu": (scaling.threads or 1) + _SPARE_CPUS, "memory": "16Gi"}
    if scaling.use_gpu:
        resources["nvidia.com/gpu"] = 1
    return {
        "groupName": "workers",
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), scaling.max_workers),
        "rayStartParams": {},
        "template": _pod("ray-worker", image, resources, volumes),
    }


def _pod(name: str, image: str, resources: dict[str, Any], volumes: dict[str, Any]) -> dict[str, Any]:
    container = {
        "name": name,
        "image": image,
        "envFrom": [{"secretRef": {"name": "lccf-storage", "optional": True}}],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
    }
    security = {"runAsNonRoot": True, "runAsUser": _USER, "fsGroup": _USER}
    return {
        "spec": {"securityContext": security, "containers": [container], "volumes": list(volumes.values())}
    }
