"""Biased matrix factorisation, in which a history acts through fold-in."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.config import BackboneConfig

_LEAST_RIDGE = 0.1


class FoldInMF(Backbone):
    """The user vector is `argmin_u sum_i (sign_i - u . v_i)^2 + ridge |u|^2` over the events so far.

    No user has a stored vector, so new users are served like known ones.
    """

    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        del self.dislike
        self.log_ridge = nn.Parameter(torch.ones(()))
        self.log_scale = nn.Parameter(torch.ones(()))

    @property
    def ridge(self) -> Tensor:
        return self.log_ridge.exp() + _LEAST_RIDGE

    def embed(self, vectors: Tensor, signs: Tensor) -> Tensor:
        return vectors * signs.unsqueeze(-1)

    def encode(self, events: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return self._encode_step_by_step(events)
        # In the dual form u = E' (E E' + ridge I)^-1 1. A prefix's Cholesky factor is a corner of the whole
        # sequence's, so one factorisation solves every prefix.
        with torch.autocast("cuda" if events.is_cuda else "cpu", enabled=False):
            events = events.to(self.log_ridge.dtype)
            identity = torch.eye(events.shape[1], device=events.device, dtype=events.dtype)
            factor = torch.linalg.cholesky_ex(events @ events.transpose(1, 2) + self.ridge * identity).L
            right_side = torch.cat([events, torch.ones_like(events[..., :1])], -1)
            solved = torch.linalg.solve_triangular(factor, right_side, upper=False)
            return (solved[..., :-1] * solved[..., -1:]).cumsum(1) * self.log_scale.exp()

    def _encode_step_by_step(self, events: Tensor) -> Tensor:
        """The same by recursive least squares, since ONNX has no Cholesky factorisation."""
        inverse = (torch.eye(events.shape[2]) / self.ridge).unsqueeze(0)
        users = [torch.zeros_like(events[:, :1])]
        for event in events.split(1, dim=1):
            direction = event @ inverse
            gain = direction / (1 + (direction * event).sum(2, keepdim=True))
            users.append(users[-1] + gain * (1 - (users[-1] * event).sum(2, keepdim=True)))
            inverse = inverse - gain.transpose(1, 2) @ direction
        return torch.cat(users[1:], 1) * self.log_scale.exp()
