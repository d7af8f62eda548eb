"""Which trials are better, and what Optuna proposes after them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from lightning_ccf.core.task import Goal
from lightning_ccf.search.tuning.space import Dimension, Limit, Space
from lightning_ccf.search.tuning.trials import Trial

_RANDOM_TRIALS = 5
_DIGITS = 3


def ranked(trials: Sequence[Trial], goal: Goal, limit: Limit | None) -> list[Trial]:
    """The ended trials, best first: those within the limit by the goal, then the nearest, then the failed."""

    def badness(trial: Trial) -> tuple[float, float, int]:
        loss = _loss(trial, goal)
        if not math.isfinite(loss):
            return math.inf, math.inf, trial.number
        return max(0.0, trial.metrics[limit.metric] - limit.at_most) if limit else 0.0, loss, trial.number

    return sorted((trial for trial in trials if trial.status != "open"), key=badness)


def front(trials: Sequence[Trial], goal: Goal, limit: Limit) -> list[Trial]:
    """The trials that no other beats on both the goal and the limited metric, in order of the latter."""
    scored = (trial for trial in trials if math.isfinite(_loss(trial, goal)))
    found: list[Trial] = []
    for trial in sorted(scored, key=lambda trial: (trial.metrics[limit.metric], _loss(trial, goal))):
        if not found or _loss(trial, goal) < _loss(found[-1], goal):
            found.append(trial)
    return found


def _loss(trial: Trial, goal: Goal) -> float:
    return trial.metrics.get(goal.metric, math.nan) * (1 if goal.mode == "min" else -1)


def propose(space: Space, given: Mapping[str, Any], best_first: Sequence[Trial], seed: int) -> dict[str, Any]:
    """A draw by TPE, which reads only the trials' order. Each draw builds a study, so none is stored."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed % 2**32)
    study = optuna.create_study(sampler=sampler)
    distributions = {key: _distribution(dimension) for key, dimension in space.keys.items()}
    for place, trial in sorted(enumerate(best_first), key=lambda entry: entry[1].number):
        if trial.kind == "control":
            continue
        settings = {**given, **trial.settings}
        known = {
            key: settings[key]
            for key, dimension in space.keys.items()
            if dimension.applies(settings) and _holds(dimension, settings.get(key))
        }
        used = {key: distributions[key] for key in known}
        study.add_trial(optuna.trial.create_trial(params=known, distributions=used, value=place))
    asked, drawn = study.ask(), dict[str, Any]()
    for key, dimension in space.keys.items():
        if dimension.applies({**given, **drawn}):
            drawn[key] = _draw(asked, key, distributions[key])
    return drawn


def _distribution(dimension: Dimension) -> BaseDistribution:
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        return CategoricalDistribution(dimension.choices)
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, dimension.log)
    return FloatDistribution(low, high, dimension.log)


def _holds(dimension: Dimension, value: Any) -> bool:
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        return value is not None and value in dimension.choices
    return isinstance(value, int | float) and low <= value <= high


def _draw(asked: optuna.Trial, key: str, among: BaseDistribution) -> Any:
    if isinstance(among, CategoricalDistribution):
        return asked.suggest_categorical(key, among.choices)
    if isinstance(among, IntDistribution):
        return asked.suggest_int(key, among.low, among.high, log=among.log)
    assert isinstance(among, FloatDistribution)
    value = asked.suggest_float(key, among.low, among.high, log=among.log)
    # People read these, and type them again.
    short = float(f"{value:.{_DIGITS}g}")
    return short if among.low <= short <= among.high else value
