"""Functions that ONNX lacks, or computes badly in the tails, written with those that it has."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def normal_cdf(z: Tensor) -> Tensor:
    return 0.5 + 0.5 * (z / math.sqrt(2)).erf()


def _normal_quantile(p: Tensor) -> Tensor:
    """Abramowitz and Stegun's 26.2.23; then a step of Newton's method, where float32 has digits for it."""
    tail = p.minimum(1 - p).clamp(min=1e-37)
    t = (-2 * tail.log()).sqrt()
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    z = torch.where(tail > 1e-3, z - (normal_cdf(z) - tail) * math.sqrt(2 * math.pi) * (z * z / 2).exp(), z)
    return torch.where(p > 0.5, -z, z)


def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + (-x).clamp(max=85).exp())


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    return first.maximum(second) + (1 + (-(first - second).abs()).exp()).log()


def through_knots(x: Tensor, knots: Tensor, images: Tensor) -> Tensor:
    """As `PiecewiseLinear`. `x` is `[..., rows]`, `knots` is `[rows or 1, knots]`, and `images` `[knots]`."""
    along = (x[..., None] - knots[:, :-1]) / (knots[:, 1:] - knots[:, :-1])
    along = torch.cat(
        [along[..., :1].clamp(max=1), along[..., 1:-1].clamp(0, 1), along[..., -1:].clamp(min=0)], -1
    )
    return images[0] + (along * (images[1:] - images[:-1])).sum(-1)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    torch.special.ndtri: _normal_quantile,
    torch.nn.functional.logsigmoid: lambda x: -_log_add(torch.zeros_like(x), -x),
    torch.logaddexp: _log_add,
    Tensor.sigmoid: _sigmoid,
}


class PortableFunctions(TorchFunctionMode):
    """Within it, torch's own versions of these functions are replaced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))
