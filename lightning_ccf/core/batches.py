"""A batch is a tree of arrays: NumPy where it is made, and tensors on the device where a step reads it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias, TypeVar

# A NumPy array in a batch source, and a tensor in a step.
Array: TypeAlias = Any
# A task's own tree of arrays, which shared code passes on without looking inside.
Batch: TypeAlias = Any
Tree = TypeVar("Tree")


@dataclass
class Arrays:
    """The base of a batch and of its parts. Any other object in a batch stays on the host as it is."""


def map_leaves(tree: Tree, function: Callable[[Any], Any]) -> Tree:
    """The same tree of `Arrays` and dicts, with `function` applied to everything else in it."""
    if isinstance(tree, Arrays):
        return replace(tree, **{f.name: map_leaves(getattr(tree, f.name), function) for f in fields(tree)})
    if isinstance(tree, Mapping):
        return {name: map_leaves(value, function) for name, value in tree.items()}  # type: ignore[return-value]
    return function(tree)


def with_seed(batch: Any, seed: int) -> Any:
    """The batch with the seed of its step's random draws."""
    return replace(batch, seed=seed) if isinstance(batch, Arrays) else {**batch, "seed": seed}  # type: ignore[call-arg]


def seed_of(batch: Any) -> int:
    return batch["seed"] if isinstance(batch, Mapping) else batch.seed
