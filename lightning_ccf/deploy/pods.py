"""The pods of an emitted RayJob or RayService: where they run, as whom, and with how much memory."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location

_USER = 1000
_SHARED = "/shared"
_GIB = 2**30
# Only a table that is small beside the processes gets wider than this by itself.
_LARGE_TABLE_DIM = 64
_ASSUMED_ITEMS = 1_000_000
_OPEN_A_RECOMMENDER = ("update", "recommend", "evaluate", "export", "promote", "serve")
# Ray's object store and daemons, on every pod.
_STORE_BYTES = 2 * _GIB
_POD_BYTES = _STORE_BYTES + _GIB
_PROCESS_BYTES = 2 * _GIB
# The most copies of the item table that a process holds at once.
_TABLES_TO_RESUME, _TABLES_TO_SAVE, _TABLES_TO_SELECT = 14, 10, 3
_TOLERATION = re.compile(r"([^=:]+)(?:=([^:]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?")


@dataclass(frozen=True)
class PodOptions:
    """Selectors are `KEY=VALUE`, and tolerations `KEY[=VALUE][:EFFECT]`, as `kubectl` writes them."""

    gpus_per_pod: int = 1
    data_pods: int = 0
    data_cpus: int = 8
    service_account: str | None = None
    selector: Sequence[str] = ()
    data_selector: Sequence[str] = ()
    tolerations: Sequence[str] = ()
    items: int | None = None


@dataclass(frozen=True)
class JobMemory:
    """Memory grows with the recommender's item table, which is `table_bytes` large."""

    table_bytes: int

    @classmethod
    def of(cls, verb: str, config: RunConfig | None, items: int | None) -> "JobMemory":
        """A verb that opens a run has no config here, since only the cluster can read that run."""
        if config.task != "recommender" if config else verb not in _OPEN_A_RECOMMENDER:
            return cls(0)
        width = (config and flatten(config.plain())["backbone.dim"]) or _LARGE_TABLE_DIM
        if items is None:
            say(f"The pods' memory is sized for {_ASSUMED_ITEMS:,} items. Give your number with --items.")
        return cls((items or _ASSUMED_ITEMS) * (width + 1) * 4)

    @property
    def start_parameters(self) -> dict[str, str]:
        """Left alone, Ray would give its object store 30% of the pod."""
        return {"object-store-memory": str(_STORE_BYTES)}

    @property
    def head_parameters(self) -> dict[str, str]:
        return {"num-cpus": "0", "dashboard-host": "0.0.0.0", **self.start_parameters}

    @property
    def head(self) -> str:
        return _quantity(_POD_BYTES + 2 * _PROCESS_BYTES + _TABLES_TO_SAVE * self.table_bytes)

    def of_pod(self, workers: int, data_tasks: int) -> str:
        tables = workers * _TABLES_TO_RESUME + data_tasks * _TABLES_TO_SELECT
        return _quantity(_POD_BYTES + (2 * workers + data_tasks) * _PROCESS_BYTES + tables * self.table_bytes)


def _quantity(size: int) -> str:
    return f"{math.ceil(size / _GIB)}Gi"


@dataclass(frozen=True)
class PodTemplate:
    """What all pods of a job share. `volumes` are by mount path."""

    image: str
    volumes: Mapping[str, Any]
    service_account: str | None

    def of(
        self,
        name: str,
        resources: Mapping[str, Any],
        selector: Sequence[str] = (),
        tolerations: Sequence[str] = (),
    ) -> dict[str, Any]:
        container = {
            "name": name,
            "image": self.image,
            "envFrom": [{"secretRef": {"name": "lccf-storage", "optional": True}}],
            "resources": {"requests": resources, "limits": resources},
            "volumeMounts": [{"name": each["name"], "mountPath": at} for at, each in self.volumes.items()],
        }
        if "nvidia.com/gpu" in resources:
            tolerations = [*tolerations, "nvidia.com/gpu:NoSchedule"]
        optional = {
            "serviceAccountName": self.service_account,
            "nodeSelector": dict(map(_label, selector)),
            "tolerations": [_toleration(each) for each in dict.fromkeys(tolerations)],
        }
        spec = {
            **{key: value for key, value in optional.items() if value},
            "securityContext": {"runAsNonRoot": True, "runAsUser": _USER, "fsGroup": _USER},
            "containers": [container],
            "volumes": list(self.volumes.values()),
        }
        return {"spec": spec}

    def submitter(self) -> dict[str, Any]:
        """KubeRay's own has no service account, and so none of its secrets for pulling the image."""
        spec = replace(self, volumes={}).of("ray-job-submitter", {"cpu": "500m", "memory": "1Gi"})["spec"]
        del spec["containers"][0]["envFrom"]
        return {"spec": spec | {"restartPolicy": "Never"}}


def volumes_for(places: Sequence[str]) -> dict[str, Any]:
    """By mount path, the volume on which the pods find these places, if one is no object store's."""
    folders = [place for place in places if Location.of(place).is_local]
    for folder in folders:
        if not f"{folder}/".startswith(f"{_SHARED}/"):
            raise InputError(
                f"The pods would not see {folder}. Use s3://, or a path under {_SHARED}, "
                "where the volume claim lccf-shared is mounted."
            )
    claim = {"name": "shared", "persistentVolumeClaim": {"claimName": "lccf-shared"}}
    return {_SHARED: claim} if folders else {}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def as_yaml(documents: Sequence[Mapping[str, Any]]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InputError(f"{text} is no node selector. Write KEY=VALUE.")
    return key, value


def _toleration(text: str) -> dict[str, str]:
    if (parts := _TOLERATION.fullmatch(text)) is None:
        raise InputError(
            f"{text} is no toleration. Write KEY or KEY=VALUE, and after it, if you like, :NoSchedule, "
            ":PreferNoSchedule or :NoExecute."
        )
    key, value, effect = parts.groups()
    match = {"operator": "Exists"} if value is None else {"operator": "Equal", "value": value}
    return {"key": key, **match, **({"effect": effect} if effect else {})}
