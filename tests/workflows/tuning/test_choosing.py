import numpy as np

from lightning_ccf.core.task import Goal
from lightning_ccf.search.tuning.choosing import front, propose, ranked
from lightning_ccf.search.tuning.halving import Halving, Rung, is_rung
from lightning_ccf.search.tuning.space import Limit, Space
from lightning_ccf.search.tuning.trials import Trial

NLL, LIMIT = Goal("nll", "min"), Limit(metric="error", at_most=0.2)


def trials_of(points):
    return [
        Trial(number, "drawn", {}, "finished", {"nll": nll, "error": error})
        for number, (nll, error) in enumerate(points)
    ]


def test_the_sharpest_within_the_limit_comes_first_and_the_failed_last():
    trials = trials_of([(-3, 0.4), (1, 0.1), (0, 0.2), (-1, 0.25), (float("nan"), 0.0)])
    trials += [Trial(5, "drawn", {}, "failed"), Trial(6, "drawn", {})]
    assert [trial.number for trial in ranked(trials, NLL, LIMIT)] == [2, 1, 3, 0, 4, 5]


def test_the_front_is_what_no_other_trial_dominates():
    points = np.random.default_rng(0).random((60, 2))
    undominated = {i for i, point in enumerate(points) if not (points < point).all(axis=1).any()}
    assert {trial.number for trial in front(trials_of(points), NLL, LIMIT)} == undominated


def test_proposals_close_in_on_the_best_value():
    space, trials = Space(keys={"x": {"low": 0.0, "high": 1.0}}), []
    for number in range(30):
        drawn = propose(space, {}, ranked(trials, NLL, None), number)
        trials.append(Trial(number, "drawn", drawn, "finished", {"nll": abs(drawn["x"] - 0.8)}))
    # Uniform draws would have a median distance of 0.3.
    assert np.median([trial.metrics["nll"] for trial in trials[15:]]) < 0.12


def test_rungs_double():
    assert [epoch for epoch in range(1, 30) if is_rung(epoch, 3)] == [3, 6, 12, 24]


def test_halving_stops_the_worse_half_of_a_lane():
    halving = Halving(first_epoch=3)
    stops = [halving.stops(number, Rung("a", 3, score)) for number, score in enumerate([5, 4, 6, 5.5, 1])]
    assert stops == [False, True, False, False, True]
    assert not halving.stops(5, Rung("another lane", 3, 0))
    assert not halving.stops(0, Rung("a", 3, 5)), "a resumed trial gets the answer that it got before"
    assert [halving.stops(number, Rung("a", 6, score)) for number, score in [(2, 7), (0, 6)]] == [False, True]
