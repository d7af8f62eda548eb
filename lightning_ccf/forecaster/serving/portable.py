"""Functions that ONNX runtimes lack in float64, or compute badly in the tails, written with others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, chebyshev
from scipy import special
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DEGREE, _LEAST_CHANCE = 16, 1e-300
_ROOTS = (math.sqrt(2 * math.log(2)), math.sqrt(-2 * math.log(_LEAST_CHANCE)))


def _fitted(function: Callable[[Any], Any], low: float, high: float) -> Callable[[Tensor], Tensor]:
    """The polynomial through Chebyshev's points of a smooth `function`, good to about ten digits."""
    powers = chebyshev.cheb2poly(Chebyshev.interpolate(function, _DEGREE, [low, high]).coef)[::-1].tolist()

    def polynomial(x: Tensor) -> Tensor:
        x = (x - (low + high) / 2) * (2 / (high - low))
        total = powers[0] * x + powers[1]
        for power in powers[2:]:
            total = total * x + power
        return total

    return polynomial


# What is left of the normal tail, and of its inverse, once their leading terms are taken out.
_TAIL_REST = _fitted(lambda t: np.log(special.erfcx((3 / t - 3) / math.sqrt(2)) / (2 * t)), 0.0, 1.0)
_QUANTILE_REST = _fitted(lambda s: special.ndtri_exp(-np.exp(2 * s) / 2) / np.exp(s), *map(math.log, _ROOTS))


def _log_tail(z: Tensor) -> Tensor:
    """The log of the normal distribution's chance beyond `|z|`."""
    t = 3 / (3 + z.abs())
    return _TAIL_REST(t) + t.log() - z * z / 2


def _ndtr(z: Tensor) -> Tensor:
    tail = _log_tail(z).exp()
    return torch.where(z < 0, tail, 1 - tail)


def _log_ndtr(z: Tensor) -> Tensor:
    log_tail = _log_tail(z)
    return torch.where(z < 0, log_tail, (1 - log_tail.exp()).log())


def _ndtri(p: Tensor) -> Tensor:
    root = (-2 * p.minimum(1 - p).maximum(p.new_tensor(_LEAST_CHANCE)).log()).sqrt()
    z = root * _QUANTILE_REST(root.log())
    return torch.where(p > 0.5, -z, z)


def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + (-x).clamp(max=700).exp())


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    return first.maximum(second) + (1 + (-(first - second).abs()).exp()).log()


def _log_sum(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    most = x.amax(dim, keepdim=True)
    total = most + (x - most).exp().sum(dim, keepdim=True).log()
    return total if keepdim else total.squeeze(dim)


def _asinh(x: Tensor) -> Tensor:
    size = (x.abs() + (x * x + 1).sqrt()).log()
    return torch.where(x < 0, -size, size)


def _sinh(x: Tensor) -> Tensor:
    grown = x.exp()
    return (grown - 1 / grown) / 2


def _cosh(x: Tensor) -> Tensor:
    grown = x.exp()
    return (grown + 1 / grown) / 2


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None or (isinstance(min, float) and math.isinf(min)) else x.maximum(_like(x, min))
    return x if max is None or (isinstance(max, float) and math.isinf(max)) else x.minimum(_like(x, max))


def _like(x: Tensor, value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else x.new_tensor(value)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    torch.special.ndtr: _ndtr,
    torch.special.log_ndtr: _log_ndtr,
    torch.special.ndtri: _ndtri,
    torch.nn.functional.logsigmoid: lambda x: -_log_add(torch.zeros_like(x), -x),
    torch.nn.functional.silu: lambda x, inplace=False: x * _sigmoid(x),
    torch.nn.functional.leaky_relu: lambda x, negative_slope=0.01, inplace=False: x.maximum(
        negative_slope * x
    ),
    torch.logaddexp: _log_add,
    torch.searchsorted: lambda knots, points: (knots[:, None] < points[:, :, None]).sum(2),
    **dict.fromkeys((torch.asinh, Tensor.asinh), _asinh),
    **dict.fromkeys((torch.sinh, Tensor.sinh), _sinh),
    **dict.fromkeys((Tensor.clamp, Tensor.clamp_), _clamp),
    # The exporter names a node for its function, and `mean` is taken by an output.
    Tensor.mean: lambda x, dim, keepdim=False: x.sum(dim, keepdim=keepdim) / x.shape[dim],
    Tensor.masked_fill: lambda x, mask, value: torch.where(mask, _like(x, value), x),
    Tensor.cosh: _cosh,
    Tensor.sigmoid: _sigmoid,
    Tensor.logsumexp: _log_sum,
    Tensor.expm1: lambda x: torch.where(x.abs() < 1e-5, x + x * x / 2, x.exp() - 1),
}


# The exporter would round the plain numbers in these to float32.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "rdiv", "lt", "le", "gt", "ge", "where"}


class PortableFunctions(TorchFunctionMode):
    """Within it, torch's own versions of these functions are replaced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _ARITHMETIC and args[0].dtype == torch.float64:
            args = [_like(args[0], each) if isinstance(each, float) else each for each in args]
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))
