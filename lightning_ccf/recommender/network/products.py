"""Large matrix products at the CPU's full rate."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

# Torch's own float32 product goes through MKL, which on AMD processors runs at half of oneDNN's rate.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_WORTH_A_KERNEL = 2**20
# oneDNN keeps a kernel for each shape, which can cost megabytes. So a number of rows that varies is padded
# to a multiple of this.
ROW_MULTIPLE = 32


def dot_rows(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias` for [..., N, D], [M, D] and [M], outside autograd."""
    if _suits_onednn(left, right):
        # oneDNN would ignore the bias's stride.
        bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return functional.linear(left, right, bias)


def summed_rows(weights: sparse.csr_array, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """`weights @ rows`. SciPy's own loop lacks wide vector instructions, and takes three times as long."""
    which, starts, values = map(torch.from_numpy, (weights.indices, weights.indptr[:-1], weights.data))
    table = torch.from_numpy(rows)
    return functional.embedding_bag(which, table, starts, mode="sum", per_sample_weights=values).numpy()


def linear(rows: Tensor, layer: nn.Linear) -> Tensor:
    """`layer(rows)` for `padded_rows` [N, D]."""
    if _trains_on_cpu(rows) and _suits_onednn(rows, layer.weight):
        return _Linear.apply(rows, layer.weight, layer.bias)
    return layer(rows)


def padded_rows(rows: Tensor) -> Tensor:
    """The `rows` [N, D], with rows of zeros after them where that spares `linear` a new kernel."""
    return functional.pad(rows, (0, 0, 0, -len(rows) % (2 * ROW_MULTIPLE))) if _trains_on_cpu(rows) else rows


def _trains_on_cpu(rows: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    return rows.requires_grad and rows.device.type == "cpu"


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    if not _HAS_ONEDNN or torch.compiler.is_compiling():
        return False
    # For one row, as in a single request, MKL is the quicker.
    is_large = left.numel() > left.shape[-1] and left.numel() * len(right) >= _WORTH_A_KERNEL
    return is_large and left.device.type == "cpu" and left.dtype == right.dtype == torch.float32


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return dot_rows(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        # oneDNN copies the left factor of this product, so the narrower one goes there.
        if rows.shape[1] < upstream.shape[1]:
            by_weight = dot_rows(rows.T, upstream.T).T
        else:
            by_weight = dot_rows(upstream.T, rows.T)
        return dot_rows(upstream, weight.T), by_weight, upstream.sum(0)
