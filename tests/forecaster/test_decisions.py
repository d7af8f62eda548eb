import numpy as np
import pytest
import torch
from scipy import stats

from lightning_ccf import InputError
from lightning_ccf.forecaster.decisions import bayes_actions, lending_game
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.maps import Standardise
from lightning_ccf.forecaster.distributions.randomized import Dial


def gaussians(means, a=1.0):
    family = Dial(Standardise(torch.tensor(means), torch.tensor(1.0)), a)
    return Forecast(
        family, np.random.default_rng(1).random(len(means)), np.arange(len(means), dtype=np.uint64), None
    )


def test_the_bayes_action_has_the_highest_expected_utility():
    means = np.linspace(-3, 3, 50)
    table = {"sell": [2, 0, -2], "hold": [0, 1, 0], "buy": [-2, 0, 2]}
    low, high = stats.norm.cdf(-1, means), stats.norm.sf(1, means)
    expected = np.array([2 * (low - high), 1 - low - high, 2 * (high - low)])
    result = bayes_actions(gaussians(means), [-1, 1], table)
    assert list(result["action"]) == [list(table)[best] for best in expected.argmax(0)]
    np.testing.assert_allclose(result["expected_utility"], expected.max(0))


@pytest.mark.parametrize(("thresholds", "table"), [([1, 0], {"a": [1, 2, 3]}), ([0], {"a": [1]}), ([0], {})])
def test_a_table_that_does_not_fit_its_bands_is_refused(thresholds, table):
    with pytest.raises(InputError):
        bayes_actions(gaussians(np.zeros(2)), thresholds, table)


@pytest.mark.parametrize("sign", [1, -1])
def test_applicants_exploit_a_blind_spot_and_randomizing_limits_the_loss(sign):
    random = np.random.default_rng(0)
    blind = random.random(3000) < 0.3
    y = np.where(blind, -1.6, 0.7) + 0.3 * random.normal(size=3000)
    plain, randomized = (
        lending_game(gaussians(np.zeros(3000), a), blind, sign * y, -sign * 0.7, bad_above=sign < 0)
        for a in (1, 0.1)
    )
    assert plain.loc["everyone", "payoff"] == pytest.approx(1 - 4 * blind.mean(), abs=0.01)
    assert plain.loc["know their features", "applied"] == pytest.approx(blind.mean())
    assert plain.loc["know their features", "payoff"] == pytest.approx(-3, abs=0.05)
    assert randomized["bad_loans"].max() < 0.3
    assert randomized["payoff"].min() > -0.9
