"""A running average of a model's weights, which is what gets validated and saved.

It scores better than any single step's weights, and its validation curve is smooth enough to stop on.
"""

import copy
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)

# By default the average covers about the last eighth of the steps so far.
HORIZON_DIVISOR = 8
_FLOATS_PER_STEP = 2**15


def recent_eighth(folded_at: int, steps: int) -> float:
    """The share of the latest weights, when the average was last brought up to date at step `folded_at`."""
    return 1 - (folded_at / steps) ** HORIZON_DIVISOR


class WeightAverage(nn.Module, Generic[Model]):
    """`model` is the average: `model <- (1 - share) * model + share * trained` at each fold.

    Parameters are averaged, and so are the buffers named in `averaged_buffers`. Buffers named in
    `kept_buffers` are left as they are, and all others are copied. Weights are folded in once in
    `1 + table_floats // 32768` steps, so that a large table costs little beside a step. `steps_before`
    makes the first weights count as the outcome of that many steps.
    """

    def __init__(
        self,
        model: Model,
        steps_before: int = 0,
        *,
        share: Callable[[int, int], float] = recent_eighth,
        table_floats: int = 0,
        averaged_buffers: Collection[str] = (),
        kept_buffers: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.model: Model = copy.deepcopy(model).requires_grad_(False)
        self._share = share
        self._interval = 1 + table_floats // _FLOATS_PER_STEP
        self._averaged = {*averaged_buffers, *dict(model.named_parameters(remove_duplicate=False))}
        self._kept = set(kept_buffers)
        self._steps = self._folded_at = steps_before

    @property
    def steps(self) -> int:
        """The steps begun so far, with `steps_before`."""
        return self._steps

    def before_step(self, trained: Model) -> None:
        if self._steps - self._folded_at >= self._interval:
            self.catch_up(trained)
        self._steps += 1

    @torch.no_grad()
    def catch_up(self, trained: Model) -> None:
        if self._steps == self._folded_at:
            return
        share = self._share(self._folded_at, self._steps)
        for (name, mean), latest in zip(
            self.model.state_dict().items(), trained.state_dict().values(), strict=True
        ):
            if name in self._averaged:
                mean.lerp_(latest, share)
            elif name not in self._kept:
                mean.copy_(latest)
        self._folded_at = self._steps

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._steps, self._folded_at])

    def set_extra_state(self, state: Tensor) -> None:
        self._steps, self._folded_at = state.tolist()
