"""A user's own Ray Tune searcher and scheduler, fitted to a search that keeps its own records."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import FIFOScheduler, HyperBandScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.search import Searcher

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.task import Goal


class OwnSearcher:
    """Draws the settings of trials. `dimensions` has, for each key, `choices` or `low`, `high` and `log`."""

    def __init__(self, searcher: Any, dimensions: Mapping[str, Any], goal: Goal) -> None:
        if not isinstance(searcher, Searcher):
            raise InputError(f"The searcher must be a ray.tune.search.Searcher, and is {searcher!r}.")
        space = {key: _domain(dimension) for key, dimension in dimensions.items()}
        if not searcher.set_search_properties(goal.metric, goal.mode, space):
            raise InputError(
                f"{type(searcher).__name__} did not take the search space. Make it without a space, a metric "
                "or a mode of its own: they come from tune.space."
            )
        self.is_exhausted = False
        self._searcher, self._goal = searcher, goal
        self._asked: set[int] = set()

    def draw(self, number: int) -> dict[str, Any] | None:
        """None if the searcher wants to wait for running trials, or has no more to try."""
        drawn = self._searcher.suggest(str(number))
        self.is_exhausted = drawn == Searcher.FINISHED
        if drawn is None or self.is_exhausted:
            return None
        self._asked.add(number)
        return {key: value.item() if isinstance(value, np.generic) else value for key, value in drawn.items()}

    def hear(self, number: int, scores: Mapping[str, Any]) -> None:
        if number in self._asked and self._goal.metric in scores:
            self._searcher.on_trial_result(str(number), {**scores, "training_iteration": scores["epoch"]})

    def learn(self, number: int, settings: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """A trial has ended; it failed if `metrics` is empty."""
        if number in self._asked:
            self._searcher.on_trial_complete(str(number), dict(metrics) or None, error=not metrics)
        elif metrics:
            try:
                self._searcher.add_evaluated_point(dict(settings), metrics[self._goal.metric])
            except (NotImplementedError, ValueError, KeyError) as error:
                say(
                    f"{type(self._searcher).__name__} did not draw trial {number}, and cannot be told of it "
                    f"({type(error).__name__}). It stays in the results, but does not guide the searcher."
                )


def _domain(dimension: Any) -> Any:
    low, high = dimension.low, dimension.high
    if dimension.choices:
        return tune.choice(list(dimension.choices))
    if isinstance(low, int) and isinstance(high, int):
        return (tune.lograndint if dimension.log else tune.randint)(low, high + 1)
    return (tune.loguniform if dimension.log else tune.uniform)(low, high)


def check_scheduler(scheduler: Any) -> None:
    if not isinstance(scheduler, TrialScheduler):
        raise InputError(f"The scheduler must be a ray.tune.schedulers.TrialScheduler, and is {scheduler!r}.")
    if isinstance(scheduler, HyperBandScheduler | PopulationBasedTraining):
        raise InputError(
            f"{type(scheduler).__name__} pauses trials or swaps their weights, which a search cannot do. "
            "Use a scheduler that only stops them, such as ASHAScheduler or MedianStoppingRule."
        )


class GentleScheduler(FIFOScheduler):
    """Turns another scheduler's STOP into a request that the trial end itself.

    A trial that Tune stopped would lose its model, and could leave its Ray Train workers holding CPUs.
    """

    def __init__(self, scheduler: Any, goal: Goal, stop: Callable[[int], None]) -> None:
        super().__init__()
        self._scheduler, self._stop = scheduler, stop
        self._watched = scheduler.metric or goal.metric
        if scheduler.metric is None:
            scheduler.set_search_properties(goal.metric, goal.mode)
        self._latest: dict[str, dict[str, Any]] = {}
        self._stopped: set[str] = set()

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._scheduler.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "epoch" in result and self._watched in result and trial.trial_id not in self._stopped:
            latest = self._latest[trial.trial_id] = result | {"training_iteration": result["epoch"]}
            if self._scheduler.on_trial_result(tune_controller, trial, latest) == self.STOP:
                self._stopped.add(trial.trial_id)
                self._stop(trial.config["trial"])
        return str(self.CONTINUE)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        if trial.trial_id in self._stopped or trial.trial_id not in self._latest:
            self._scheduler.on_trial_remove(tune_controller, trial)
        else:
            self._scheduler.on_trial_complete(tune_controller, trial, self._latest[trial.trial_id])

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its scheduler for a restore that never happens here.
        return {}
