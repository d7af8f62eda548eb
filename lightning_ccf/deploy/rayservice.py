"""`lccf serve --emit-rayservice`: the server as a KubeRay RayService."""

from collections.abc import Sequence
from importlib import metadata

from lightning_ccf import __version__
from lightning_ccf.deploy.pods import JobMemory, PodTemplate, as_yaml, volumes_for

TOKEN_VARIABLE = "LCCF_TOKEN"
_NAME = "lccf-serve"


def rayservice(
    run: str,
    overrides: Sequence[str] = (),
    stock: str | None = None,
    trust_code: bool = False,
    image: str | None = None,
    replicas: int = 2,
    service_account: str | None = None,
    items: int | None = None,
) -> str:
    """A pod for each replica. They follow the promoted model themselves, so a promotion needs no rollout."""
    arguments = {"run": run, "overrides": list(overrides), "stock": stock, "trust_code": trust_code}
    volumes = volumes_for([run, *filter(None, [stock])])
    pod = PodTemplate(image or f"lightning-ccf:{__version__}-cpu", volumes, service_account)
    memory = JobMemory.of("serve", None, items)
    head = pod.of("ray-head", {"cpu": 2, "memory": JobMemory(0).head})
    worker = pod.of("ray-worker", {"cpu": 2, "memory": memory.of_pod(workers=1, data_tasks=0)})
    for template in (head, worker):
        template["spec"]["containers"][0]["ports"] = [{"name": "serve", "containerPort": 8000}]
    token = {"name": TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": {"name": _NAME, "key": "token"}}}
    worker["spec"]["containers"][0]["env"] = [token]
    application = {
        "name": "lccf",
        "import_path": "lightning_ccf.workflows.serve:on_ray_serve",
        "route_prefix": "/",
        "args": {name: value for name, value in arguments.items() if value},
        "deployments": [{"name": "lccf", "num_replicas": replicas, "max_replicas_per_node": 1}],
    }
    group = {"groupName": "replicas", **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), replicas)}
    service = {
        "serveConfigV2": as_yaml([{"applications": [application]}]),
        "rayClusterConfig": {
            "rayVersion": metadata.version("ray"),
            "authOptions": {"mode": "token"},
            "headGroupSpec": {"rayStartParams": memory.head_parameters, "template": head},
            "workerGroupSpecs": [group | {"rayStartParams": memory.start_parameters, "template": worker}],
        },
    }
    return as_yaml(
        [{"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": _NAME}, "spec": service}]
    )
