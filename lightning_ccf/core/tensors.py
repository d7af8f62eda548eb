"""Batches and random state on a torch device."""

from typing import Any

import numpy as np
import torch

from lightning_ccf.core.batches import Tree, map_leaves


def to_device(batch: Tree, device: torch.device | str, pin: bool = False) -> Tree:
    """Arrays become tensors on the device; other values stay as they are."""

    def moved(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, torch.Tensor):
            value = (value.pin_memory() if pin else value).to(device, non_blocking=True)
        return value

    return map_leaves(batch, moved)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed one device's generator; `torch.manual_seed` visits every backend and is too slow for a step."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def large_zeros(*shape: int) -> torch.Tensor:
    """Float32 zeros whose memory comes from NumPy, which asks for huge pages: scattered reads need them."""
    return torch.from_numpy(np.zeros(shape, np.float32))
