"""Large matrix products at the CPU's full rate."""

import torch
from torch import Tensor

# Torch's own float32 product goes through MKL, which on AMD processors runs at half of oneDNN's rate.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_WORTH_A_KERNEL = 2**20


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` for [..., N, D] and [M, D], outside autograd. oneDNN compiles for each shape."""
    if torch.compiler.is_compiling():
        return left @ right.T
    # For one row, as in a single request, MKL is the quicker.
    large = left.numel() > left.shape[-1] and left.numel() * len(right) >= _WORTH_A_KERNEL
    if _HAS_ONEDNN and large and left.device.type == "cpu" and left.dtype == right.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T
