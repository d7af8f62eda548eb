"""How many chunks a step takes when `train.batch_size` is unset, and the learning rate that suits it."""

import math
from dataclasses import dataclass

# The configured learning rate is meant for steps of up to this many targets.
_TUNED_TARGETS = 2048
_FEWEST_TARGETS = 1024
_USUAL_TARGETS = 1536
# For each kind of device: the most targets that a worker gains from, and the steps that an epoch should
# keep as a worker's share grows towards them. A GPU gives up more steps, since small ones leave it idle.
_MOST_TARGETS = {"cpu": 4096, "cuda": 65_536}
_STEPS_KEPT = {"cpu": 1024, "cuda": 128}
_FEWEST_STEPS = 32
_MOST_RATE_FACTOR = 4.0
_WARM_UP_STEPS_PER_DOUBLING = 25
_FALLING_SHARE = 1 / 3
_LEAST_RATE_SHARE = 0.02


@dataclass(frozen=True)
class StepSize:
    """A step's number of `chunks` over all workers, and its learning rate.

    Over `warm_up` steps the rate rises from 0 to `learning_rate`.
    """

    chunks: int
    learning_rate: float
    warm_up: int = 0

    def rate_at(self, step: int, share_done: float = 0.0) -> float:
        """The learning rate at `step`, which counts from 1. It falls over the last third of a stage."""
        left = (1 - share_done) / _FALLING_SHARE
        return self.learning_rate * min(1.0, step / max(self.warm_up, 1), max(left, _LEAST_RATE_SHARE))


def sized_step(targets: float, chunks: int, workers: int, device: str, learning_rate: float) -> StepSize:
    """Choose the step size for an epoch of so many `targets` in so many `chunks`.

    Each worker gets the same number of targets however many there are, unless the epoch would then have
    too few steps. Above 2,048 targets in all, the rate grows with their square root, as suits Adam.
    """
    each = min(max(targets / _STEPS_KEPT[device], _USUAL_TARGETS), _MOST_TARGETS[device])
    total = max(min(each * workers, targets / _FEWEST_STEPS), _FEWEST_TARGETS)
    growth = max(total / _TUNED_TARGETS, 1.0)
    return StepSize(
        max(workers, round(total * chunks / max(targets, 1))),
        learning_rate * min(math.sqrt(growth), _MOST_RATE_FACTOR),
        round(_WARM_UP_STEPS_PER_DOUBLING * math.log2(growth)),
    )
