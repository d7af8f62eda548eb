"""Today's defaults train as they did. `curves.py` says how to make a curve again on purpose."""

import json

import pytest

from tests.released.curves import CASES, STORED, figures_of, train_case

# Another CPU model rounds differently, which moves a loss in its sixth digit or so. It can also swap two
# items in a ranking or put a target on the other side of a threshold, so what counts rows gets more room.
_SMOOTH = {"step", "ranking_loss", "regulariser", "penalty", "gap", "weight", "loss", "paic", "nll", "crps"}
_TIGHT = {"rel": 1e-4, "abs": 1e-6}
_LOOSE = {"rel": 0.01, "abs": 0.02}
# The dial's training magnifies rounding.
_DIAL = {"rel": 0.002}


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
    assert_same_figures(figures_of(tmp_path), then, _DIAL if case.startswith("dial") else _TIGHT)
