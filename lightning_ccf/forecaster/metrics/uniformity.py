"""The calibration error: the Wasserstein-1 distance from PIT values to the uniform, and what chance gives."""

import math

import torch
from torch import Tensor

BINS = 200


def pit_bin(pit: Tensor, bins: int = BINS) -> Tensor:
    return (pit * bins).long().clamp(0, bins - 1)


def pit_histograms(pit: Tensor, weight: Tensor | None = None) -> Tensor:
    """`[2, bins]`. `pit` is `[rows]`; or, where ties leave doubt, the least and the most, `[2, rows]`."""
    return torch.stack([torch.bincount(end, weight, BINS).double() for end in pit_bin(pit).expand(2, -1)])


def evenest(counts: Tensor) -> Tensor:
    """The histogram nearest to the uniform between those of the least and the most PITs, `[2, ..., bins]`."""
    most_below, least_below = counts.cumsum(-1)
    bins = counts.shape[-1]
    even = most_below[..., -1:] * torch.arange(1, bins + 1, dtype=counts.dtype, device=counts.device) / bins
    below = even.clamp(least_below, most_below)
    return torch.diff(below, prepend=torch.zeros_like(below[..., :1]))


def histogram_error(counts: Tensor) -> Tensor:
    """`integral |F(t) - t| dt` for histograms `[..., bins]`: within `1 / (2 bins)` of the rows' own error."""
    bins = counts.shape[-1]
    below = counts.cumsum(-1)
    edges = torch.arange(1, bins + 1, dtype=counts.dtype, device=counts.device) / bins
    right = below / below[..., -1:].clamp(min=1e-300) - edges
    left = torch.nn.functional.pad(right[..., :-1], (1, 0))
    span = left.abs() + right.abs()
    # Where the gap changes sign within a bin, the area is two triangles.
    areas = torch.where(left * right < 0, (left.square() + right.square()) / span.clamp(min=1e-300), span)
    return areas.sum(-1) / (2 * bins)


def calibration_error(pit: Tensor) -> float:
    return float(histogram_error(torch.bincount(pit_bin(pit.flatten()), minlength=BINS).double()))


def histogram_mean(counts: Tensor) -> Tensor:
    bins = counts.shape[-1]
    middles = (torch.arange(bins, dtype=counts.dtype, device=counts.device) + 0.5) / bins
    return (counts * middles).sum(-1) / counts.sum(-1).clamp(min=1e-30)


def chance_error(rows: float) -> float:
    """A perfect forecaster's mean error on this many independent rows: a Brownian bridge's absolute area."""
    return min(math.sqrt(math.pi / 32 / rows), 0.5)


def chance_of_error(error: float, rows: float) -> float:
    """How often a perfect forecaster errs this much. The area's tail formula, which errs on the high side."""
    area = error * math.sqrt(rows)
    return min(1.0, math.exp(-6 * area**2) / (math.sqrt(6 * math.pi) * area)) if area > 0 else 1.0
