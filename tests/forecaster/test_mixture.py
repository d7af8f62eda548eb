"""Mixtures, atoms and bounds, against SciPy's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.maps import Standardise
from lightning_ccf.forecaster.distributions.mixture import Mixture
from lightning_ccf.forecaster.distributions.randomized import Dial
from lightning_ccf.forecaster.distributions.support import Support
from lightning_ccf.forecaster.table.profiling import shaped_target

LOCATIONS, SCALES, WEIGHTS = np.array([1.0, 2.0, 40.0]), np.array([0.5, 0.01, 3.0]), np.array([0.2, 0.3, 0.1])
ATOMS, CHANCES = np.array([0.0, 10.0]), np.array([0.35, 0.05])


def forecast_of(rows=1, a=1.0, r=0.5):
    def by_row(values):
        return torch.tensor(values).expand(rows, -1)

    same = Standardise(*torch.tensor([0.0, 1.0], dtype=torch.float64))
    parts = map(by_row, (np.log(WEIGHTS), LOCATIONS, SCALES))
    mixture = Mixture(same, *parts, torch.tensor(ATOMS), by_row(np.log(CHANCES)))
    support = Support(atoms=(0.0, 10.0), bounds=(0.0, np.inf), reach=(0.0, 90.0), half=1e-9)
    return Forecast(
        Dial(mixture, a), np.broadcast_to(r, rows).copy(), np.arange(rows, dtype=np.uint64), support, 0.0
    )


def true_cdf(y):
    return (stats.logistic.cdf(y, LOCATIONS, SCALES) @ WEIGHTS + (y >= ATOMS) @ CHANCES)[:, None] * (y >= 0)


def test_cdf_density_and_chances_are_the_formulas():
    forecast, y = forecast_of(), np.array([[-1.0], [0], [0.7], [2.01], [10], [30], [60]])
    np.testing.assert_allclose(forecast.cdf(y), true_cdf(y), atol=1e-8)
    expected = stats.logistic.pdf(y, LOCATIONS, SCALES) @ WEIGHTS
    expected[[0, 1, 4]] = 0, true_cdf(y)[1, 0], 0.05
    np.testing.assert_allclose(np.exp(forecast.log_prob(y))[:, 0], expected, rtol=1e-6)
    np.testing.assert_allclose(forecast.cdf(10) - forecast.chance_below(10), 0.05)
    np.testing.assert_allclose(forecast.probability, 1 - true_cdf(y)[1])
    assert forecast.chance_below(0) == 0


def test_a_quantile_is_the_least_value_whose_cdf_reaches_its_level():
    forecast, levels = forecast_of(), np.linspace(0.001, 0.999, 500)[:, None]
    quantiles = forecast.quantile(levels)
    assert (true_cdf(quantiles) >= levels - 1e-8).all()
    assert (true_cdf(quantiles - 1e-5) < levels).all()
    assert (quantiles == 10).mean() == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize("a", [1, 0.5, 0.02])
def test_the_dial_keeps_quantiles_within_reach_and_the_pit_uniform(a):
    y = forecast_of(5000).sample(1, seed=3)[0]
    forecast = forecast_of(5000, a, np.random.default_rng(0).random(5000))
    quantiles = forecast.quantile([[0.001], [0.5], [0.999]])
    assert 0 == quantiles.min() <= quantiles.max() <= 90
    assert stats.kstest(forecast.pit(y), "uniform").pvalue > 0.01
    np.testing.assert_array_equal(forecast.plain().quantile(0.9), forecast_of(5000).quantile(0.9))


def test_a_stray_target_costs_tens_of_nats():
    assert (forecast_of().log_prob([[1e3], [1e12]]) > [[-50], [-120]]).all()


@pytest.mark.parametrize(
    ("values", "atoms", "bounds", "far"),
    [
        (lambda r: r.normal(size=2000), (), (None, None), []),
        (lambda r: r.lognormal(0, 2.5, 2000), (), (0, None), []),
        (lambda r: r.lognormal(7, 1, 2000).round(2) * (r.random(2000) < 0.03), (0,), (0, None), []),
        (lambda r: r.lognormal(7, 1, 2000).clip(max=5000), (5000,), (0, 5000), []),
        (lambda r: r.beta(2, 2, 2000), (), (0, 1), []),
        (lambda r: r.normal(40, 10, 2000).round(), (), (0, None), []),
        (lambda r: np.r_[r.normal(300, 50, 1980), [-999_999] * 10, [1e12] * 10], (), (None, None), [10, 10]),
        (lambda r: np.r_[r.lognormal(5, 0.5, 2000), 0], (), (0, None), [1]),
        (lambda r: np.r_[r.lognormal(5, 0.5, 2000).round(), 0, 0], (), (0, None), [2]),
        (lambda r: np.r_[np.exp(r.uniform(0, 9, 2000)), 0, -1], (), (None, None), [2]),
        (lambda r: np.r_[-r.lognormal(5, 0.5, 2000), 0, -0.5], (), (None, 0), [2]),
        (lambda r: r.normal(23, 10, 2000), (), (None, None), []),
        (lambda r: np.r_[r.normal(40, 10, 2000).round(), 0, 1, 2], (), (0, None), []),
    ],
    ids=[
        "normal",
        "long tail",
        "rare losses",
        "cap",
        "share",
        "rounded",
        "far",
        "closed",
        "closed counts",
        "closed, of any size",
        "closed costs",
        "a tail that crosses 0",
        "low counts",
    ],
)
def test_a_targets_atoms_bounds_and_far_groups_are_found(values, atoms, bounds, far):
    y = values(np.random.default_rng(0))
    target = shaped_target(y, "y", "auto", "auto")
    shape = target.shape
    assert (shape.atoms, shape.bounds) == (atoms, bounds)
    assert [round(group.share * len(y)) for group in shape.far] == far
