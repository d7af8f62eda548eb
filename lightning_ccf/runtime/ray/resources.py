"""What training and the making of batches ask of a node, and how many of each the live nodes can hold."""

from collections.abc import Mapping
from dataclasses import dataclass

from lightning_ccf.core.config import ScalingConfig, label_selector
from lightning_ccf.runtime.ray.nodes import live_nodes

_MOST_DATA_TASKS = 4


@dataclass(frozen=True)
class Needs:
    """One process's Ray resources, and the labels that its node must have."""

    resources: dict[str, float]
    labels: dict[str, str]

    def __str__(self) -> str:
        amounts = " and ".join(f"{amount:g} {name}" for name, amount in self.resources.items())
        labels = ",".join(f"{key}={value}" for key, value in self.labels.items())
        return " on ".join(filter(None, (amounts, labels and f"a node with {labels}")))

    def room(self) -> int:
        """How many such processes the live nodes hold when they are otherwise idle.

        One that reserves nothing counts as using a CPU.
        """
        resources = {name: amount for name, amount in self.resources.items() if amount} or {"CPU": 1}
        return sum(
            int(min(node["Resources"].get(name, 0) / amount for name, amount in resources.items()) + 1e-6)
            for node in live_nodes()
            if has_labels(node["Labels"], self.labels)
        )


def has_labels(labels: Mapping[str, str], selector: Mapping[str, str]) -> bool:
    """By Ray's rules: a selector's value is `a`, `!a`, `in(a,b)` or `!in(a,b)`."""

    def holds(key: str, wanted: str) -> bool:
        plain = wanted.removeprefix("!")
        values = plain[3:-1].split(",") if plain.startswith("in(") else [plain]
        return (labels.get(key) in [value.strip() for value in values]) != wanted.startswith("!")

    return all(holds(key, wanted) for key, wanted in selector.items())


def worker_needs(scaling: ScalingConfig) -> Needs:
    resources: dict[str, float] = {"CPU": scaling.threads or 1, **({"GPU": 1} if scaling.use_gpu else {})}
    return Needs(resources, label_selector(scaling.worker_nodes))


def data_needs(scaling: ScalingConfig) -> Needs | None:
    """None where batches are made beside each worker, on CPUs that nothing reserves."""
    if not scaling.places_batches:
        return None
    return Needs(dict(scaling.data_resources or {}), label_selector(scaling.data_nodes))


def data_tasks(scaling: ScalingConfig, workers: int, workers_here: int, cpus_here: float) -> int:
    """How many processes make one worker's batches. With none, its node has no CPU to spare."""
    if scaling.data_tasks:
        return scaling.data_tasks
    needs = data_needs(scaling)
    spare = needs.room() // workers if needs else int(cpus_here) // workers_here - (scaling.threads or 1)
    return min(max(1 if needs else 0, spare), _MOST_DATA_TASKS)
