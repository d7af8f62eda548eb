"""Asynchronous successive halving (ASHA), by Optuna's pruner, on both engines."""

from typing import NamedTuple

import optuna

_FACTOR = 2


class Rung(NamedTuple):
    """A trial's best score up to `epoch`; more is better. It is held against the others in its `lane`."""

    lane: str
    epoch: int
    score: float


def is_rung(epoch: int, first_epoch: int) -> bool:
    while first_epoch < epoch:
        first_epoch *= _FACTOR
    return epoch == first_epoch


class Halving:
    def __init__(self, first_epoch: int) -> None:
        self._pruner = optuna.pruners.SuccessiveHalvingPruner(first_epoch, _FACTOR)
        self._lanes: dict[str, optuna.Study] = {}
        self._entries: dict[tuple[str, int], optuna.Trial] = {}
        self._decided: dict[tuple[str, int, int], bool] = {}

    def stops(self, number: int, rung: Rung) -> bool:
        """Whether the trial is outside the better half of those that have reached this rung."""
        lane, epoch, score = rung
        # A trial that resumes from a checkpoint may come to a rung twice.
        if (lane, number, epoch) not in self._decided:
            if lane not in self._lanes:
                self._lanes[lane] = optuna.create_study(direction="maximize", pruner=self._pruner)
            if (lane, number) not in self._entries:
                self._entries[lane, number] = self._lanes[lane].ask()
            self._entries[lane, number].report(score, epoch)
            self._decided[lane, number, epoch] = self._entries[lane, number].should_prune()
        return self._decided[lane, number, epoch]
