"""A config of 0.1.0 trains as it did. `curves.py` says how to make a curve again on purpose."""

import json

import pytest

from tests.released.curves import CASES, STORED, figures_of, train_case

# Another CPU model rounds differently, which moves a loss in its sixth digit or so. It can also swap two
# items in a ranking or put a target on the other side of a threshold, so what counts rows gets more room.
_SMOOTH = {"step", "ranking_loss", "regulariser", "penalty", "gap", "weight", "loss", "paic", "nll", "crps"}
_TIGHT = {"rel": 1e-4, "abs": 1e-6}
_LOOSE = {"rel": 0.01, "abs": 0.02}
# The dial's training magnifies rounding. From one instruction set to another, 0.1.0's own losses differ by
# up to 0.08%, and by 0.4% on stars. Training losses differ far less, so they show a change in training.
_DIAL = {"dial": {"rel": 0.002}, "dial-stars": {"rel": 0.006}}
_DIAL_TRAINING = {"dial": 2e-4, "dial-stars": 1e-3}


def assert_same_figures(now, then, smooth=_TIGHT):
    assert list(now) == list(then), "the stages differ"
    for stage, columns in then.items():
        for name, values in columns.items():
            tolerance = smooth if name.rpartition("/")[2] in _SMOOTH else _LOOSE
            assert now[stage][name] == pytest.approx(values, nan_ok=True, **tolerance), f"{stage}: {name}"


@pytest.mark.parametrize(("task", "case"), [(task, case) for task in CASES for case in CASES[task]])
def test_the_curve_is_the_stored_one(task, case, tmp_path):
    train_case(task, case, tmp_path)
    then = json.loads(STORED.read_text())[case]
    now = figures_of(tmp_path)
    assert_same_figures(now, then, _DIAL.get(case, _TIGHT))
    if case in _DIAL_TRAINING:
        assert now["base"]["train/nll"] == pytest.approx(then["base"]["train/nll"], rel=_DIAL_TRAINING[case])
