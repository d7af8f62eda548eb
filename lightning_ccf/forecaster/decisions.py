"""Acting on forecasts: the Bayes action for a table of utilities, and a game against those who exploit it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.distributions.forecast import Forecast

# For a good and a bad outcome. So a loan is approved when the chance of a bad one is at most 1/4.
GOOD_LOAN, BAD_LOAN = 1.0, -3.0
_LEAST_APPLICANTS = 80


def bayes_actions(
    forecast: Forecast, thresholds: Sequence[float], utilities: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    """For each row, the `action` with the highest `expected_utility`; of equals, the first.

    The rising `thresholds` cut the target into bands: up to the first, above it up to the second, and so on.
    `utilities` gives each action's worth in each band.
    """
    cuts = np.asarray(thresholds, np.float64).reshape(-1)
    if not len(cuts) or not (np.diff(cuts) > 0).all() or not np.isfinite(cuts).all():
        raise InputError("The thresholds must be one or more finite numbers, in rising order.")
    if not utilities:
        raise InputError("The table of utilities has no action.")
    for action, worth in utilities.items():
        if len(worth) != len(cuts) + 1 or not np.isfinite(worth).all():
            raise InputError(f"Action {action!r} needs {len(cuts) + 1} finite utilities, one for each band.")
    chances = np.diff(forecast.cdf(cuts[:, None]), axis=0, prepend=0, append=1)
    expected = np.array(list(utilities.values()), np.float64) @ chances
    actions = np.array(list(utilities), object)[expected.argmax(0)]
    return pd.DataFrame({"action": actions, "expected_utility": expected.max(0)})


def lending_game(
    forecast: Forecast, features: Any, y: ArrayLike, threshold: float, bad_above: bool = False, seed: int = 0
) -> pd.DataFrame:
    """The lender's results when all apply, and when only those apply who expect an error in their favour.

    A loan is bad if `y` is at most `threshold`, or with `bad_above` if it is above. Half of the rows are the
    past: from their PITs, applicants learn where the forecaster errs, knowing their numeric `features`, or
    their own outcome as well. They do not know their `r`. Then the halves change places.
    """
    y, features = np.asarray(y, np.float64), np.asarray(features, np.float64).reshape(len(forecast), -1)
    if len(y) < _LEAST_APPLICANTS:
        raise InputError(f"The lending game needs {_LEAST_APPLICANTS} rows, and has {len(y)}.")
    loan = [GOOD_LOAN, BAD_LOAN] if bad_above else [BAD_LOAN, GOOD_LOAN]
    approved = (
        bayes_actions(forecast, [threshold], {"approve": loan, "refuse": [0, 0]})["action"] == "approve"
    ).to_numpy()
    bad = (y > threshold) == bad_above
    payoff = approved * np.where(bad, BAD_LOAN, GOOD_LOAN)
    favour = (forecast.pit(y) - 0.5) * (1 if bad_above else -1)
    past = np.random.default_rng(seed).permutation(len(y)) % 2 == 0
    applying = {
        "everyone": np.ones(len(y), bool),
        "know their features": _expected(features, favour, past) > 0,
        "know their outcome too": _expected(np.column_stack([features, y]), favour, past) > 0,
    }
    results = {
        name: {
            "applied": applied.mean(),
            "approved": approved[applied].sum() / max(applied.sum(), 1),
            "bad_loans": (approved & bad)[applied].sum() / max(applied.sum(), 1),
            "payoff": payoff[applied].sum() / max(applied.sum(), 1),
        }
        for name, applied in applying.items()
    }
    return pd.DataFrame.from_dict(results, orient="index").rename_axis("applicants")


def _expected(knowledge: np.ndarray, favour: np.ndarray, past: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingRegressor

    expected = np.empty(len(favour))
    for half in (past, ~past):
        learner = HistGradientBoostingRegressor(max_iter=60, max_depth=3, max_bins=32, early_stopping=False)
        expected[~half] = learner.fit(knowledge[half], favour[half]).predict(knowledge[~half])
    return expected
