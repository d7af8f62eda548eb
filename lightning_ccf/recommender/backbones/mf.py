"""Biased matrix factorisation, in which a history acts through fold-in."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig

LEAST_RIDGE = 0.1
_FIRST_OWN_SCALE = 0.1
_FIRST_SHARED_ENTRY = 0.7


class MF(Backbone):
    """The user vector is `argmin_u sum_i (y_i - m_i - u . v_i)^2 + ridge |u|^2`, and is never stored.

    `y` is a learned value for a like or a dislike, plus the `grade` field where there is one. `m` is the
    item's usual value, whose negative is its vector's last entry; `v` is the other entries. The score is
    `m + u . v`, scaled. So a dislike can count as interest, and a liked favourite says little.
    """

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        del self.dislike
        self.log_ridge = nn.Parameter(torch.ones(()))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.feedback = nn.Parameter(torch.tensor([0.5, 0.5]))

    @property
    def ridge(self) -> Tensor:
        return self.log_ridge.exp() + LEAST_RIDGE

    def first_vectors(self, drawn: Tensor) -> Tensor:
        # Items start out alike, so that at first fold-in estimates the user's bias and not noise.
        vectors = drawn * _FIRST_OWN_SCALE
        vectors[:, 0] += _FIRST_SHARED_ENTRY
        return vectors

    def embed(self, vectors: Tensor, signs: Tensor) -> Tensor:
        values = self.feedback[0] + self.feedback[1] * signs.unsqueeze(-1)
        return torch.cat([vectors[..., :-1], vectors[..., -1:] + values], -1)

    def encode(self, events: Tensor) -> Tensor:
        users = fold_in(events[..., :-1], events[..., -1:], self.ridge)
        return torch.cat([users, -torch.ones_like(users[..., :1])], -1) * self.log_scale.exp()


def fold_in(vectors: Tensor, values: Tensor, ridge: Tensor) -> Tensor:
    """For each prefix, the ridge regression [B, L, D] of `values` [B, L, 1] on `vectors` [B, L, D]."""
    if torch.onnx.is_in_onnx_export():
        return _fold_in_step_by_step(vectors, values, ridge)
    # In the dual form u = V' (V V' + ridge I)^-1 y. A prefix's Cholesky factor is a corner of the whole
    # sequence's, so one factorisation solves every prefix.
    with torch.autocast("cuda" if vectors.is_cuda else "cpu", enabled=False):
        vectors, values = vectors.to(ridge.dtype), values.to(ridge.dtype)
        identity = torch.eye(vectors.shape[1], device=vectors.device, dtype=vectors.dtype)
        factor = torch.linalg.cholesky_ex(vectors @ vectors.transpose(1, 2) + ridge * identity).L
        solved = torch.linalg.solve_triangular(factor, torch.cat([vectors, values], -1), upper=False)
        return (solved[..., :-1] * solved[..., -1:]).cumsum(1)


def _fold_in_step_by_step(vectors: Tensor, values: Tensor, ridge: Tensor) -> Tensor:
    """The same by recursive least squares, since ONNX has no Cholesky factorisation."""
    inverse = (torch.eye(vectors.shape[2]) / ridge).unsqueeze(0)
    users = [torch.zeros_like(vectors[:, :1])]
    for vector, value in zip(vectors.split(1, dim=1), values.split(1, dim=1), strict=True):
        direction = vector @ inverse
        gain = direction / (1 + (direction * vector).sum(2, keepdim=True))
        users.append(users[-1] + gain * (value - (users[-1] * vector).sum(2, keepdim=True)))
        inverse = inverse - gain.transpose(1, 2) @ direction
    return torch.cat(users[1:], 1)
