"""A running average of the weights, which is what gets validated and saved.

It scores better than any single step's weights, and its validation curve is smooth enough to stop on.
"""

import copy

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.model import RecommenderModel

# The average covers about the last eighth of the steps so far.
HORIZON_DIVISOR = 8
# Weights are folded in at intervals, so that this costs little beside a step whatever the table's size.
_FLOATS_PER_STEP = 2**15


class WeightAverage(nn.Module):
    def __init__(self, model: RecommenderModel, steps_before: int = 0) -> None:
        """`steps_before` makes the first weights count as the outcome of that many steps."""
        super().__init__()
        self.model = copy.deepcopy(model).requires_grad_(False)
        self._interval = 1 + model.table.numel() // _FLOATS_PER_STEP
        self._steps = self._folded_at = steps_before

    def before_step(self, trained: RecommenderModel) -> None:
        if self._steps - self._folded_at >= self._interval:
            self.catch_up(trained)
        self._steps += 1

    @torch.no_grad()
    def catch_up(self, trained: RecommenderModel) -> None:
        if self._steps == self._folded_at:
            return
        share = 1 - (self._folded_at / self._steps) ** HORIZON_DIVISOR
        weights = {"table", *(name for name, _ in trained.named_parameters(remove_duplicate=False))}
        for (name, mean), latest in zip(
            self.model.state_dict().items(), trained.state_dict().values(), strict=True
        ):
            if name in weights:
                mean.lerp_(latest, share)
            elif name != "features":
                mean.copy_(latest)
        self._folded_at = self._steps

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._steps, self._folded_at])

    def set_extra_state(self, state: Tensor) -> None:
        self._steps, self._folded_at = state.tolist()
