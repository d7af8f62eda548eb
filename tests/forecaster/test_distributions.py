import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.isotonic import IsotonicRegression

from lightning_ccf import InputError
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.forecaster.distributions.likelihood import log_normal_mass
from lightning_ccf.forecaster.distributions.maps import (
    Chain,
    PiecewiseLinear,
    PowerWarp,
    Standardise,
    Wall,
)
from lightning_ccf.forecaster.distributions.randomized import Dial, Learned
from lightning_ccf.forecaster.distributions.recalibration import fit_groups, recalibration_map
from lightning_ccf.forecaster.distributions.support import Grid, Support
from lightning_ccf.store.migrations.warped import SkewAndTails


def t(*values):
    return torch.tensor(values, dtype=torch.float64).squeeze()


def forecast_of(base, a, r, grid=None):
    r = np.atleast_1d(np.asarray(r, float))
    return Forecast(Dial(base, a), r, np.arange(len(r), dtype=np.uint64), grid)


MAPS = {
    "standardise": Standardise(t(1.0, -2.0), t(0.5, 3.0)),
    "skew and tails": SkewAndTails(t(0.7, -1.2), t(0.5, 2.0)),
    "near a logarithm": PowerWarp(t(-2.1), t(0.05), t(0.05), t(-2.0), t(3.0)),
    "light tails": PowerWarp(t(0.0), t(1.0), t(1.8), t(-2.0), t(3.0)),
    "ceiling": Wall(1.0, 0.1, t(2.0)),
    "floor": Wall(-1.0, 0.1, t(-2.0)),
    "pieces": PiecewiseLinear(t([-1, 0, 2.0], [0, 1, 1.5]), t([-3, 0, 1.0], [-1, 0, 4.0])),
}
SKEWED = Chain(MAPS["near a logarithm"], Standardise(t(0.2), t(0.02)), SkewAndTails(t(0.4), t(0.7)))


@pytest.mark.parametrize("name", MAPS)
def test_a_map_rises_inverts_and_knows_its_slope(name):
    x = torch.linspace(-6.03, 6.02, 200, dtype=torch.float64)[:, None].repeat(1, 2).requires_grad_()
    z, log_slope = MAPS[name].forward(x)
    (slope,) = torch.autograd.grad(z.sum(), x)
    assert (z.diff(dim=0) > 0).all()
    torch.testing.assert_close(log_slope, slope.log())
    torch.testing.assert_close(MAPS[name].inverse(z), x)


def test_the_dial_on_a_gaussian_is_the_formula():
    a, r, y = 0.6, np.array([0.1, 0.5, 0.93]), np.array([0.0, 2.5, -4.0])
    forecast = forecast_of(Standardise(t(1.0), t(2.0)), a, r)
    reference = stats.norm(1 - 2 * np.sqrt(1 - a * a) * stats.norm.ppf(r) / a, 2 / a)
    np.testing.assert_allclose(forecast.cdf(y), reference.cdf(y))
    np.testing.assert_allclose(forecast.pit(y), reference.cdf(y))
    np.testing.assert_allclose(forecast.log_prob(y), reference.logpdf(y))
    np.testing.assert_allclose(forecast.quantile([[0.05], [0.9]]), reference.ppf([[0.05], [0.9]]))
    np.testing.assert_allclose(forecast.median, 1.0)
    np.testing.assert_allclose(forecast.log_prob(300.0), reference.logpdf(300.0))


def test_the_dials_expected_nll_and_mean_pit_have_their_closed_forms():
    random, a = np.random.default_rng(0), 0.4
    z = 1.3 * random.normal(size=400_000)
    dial = forecast_of(Standardise(t(0.0), t(1.0)), a, random.random(len(z)))
    expected = -stats.norm.logpdf(z).mean() - np.log(a) + (1 - a * a) * (1 - (z * z).mean()) / 2
    assert -dial.log_prob(z).mean() == pytest.approx(expected, abs=0.005)
    family, y = Dial(SKEWED, a), t(-1.5, 0.0, 2.0)
    torch.testing.assert_close(
        family.mean_pit(y, Support()), Learned(family.at, 4000).mean_pit(y, Support()), atol=1e-4, rtol=0
    )


def test_cdf_density_quantiles_and_samples_agree_after_recalibration():
    knots = fit_groups(np.random.default_rng(0).gumbel(size=2000), np.zeros(2000, np.int64), 1)
    forecast = forecast_of(
        Chain(SKEWED, recalibration_map(knots, torch.zeros(1, dtype=torch.long))), 0.8, 0.3
    )
    y = np.linspace(forecast.quantile(0.01)[0], forecast.quantile(0.99)[0], 20_001)[:, None]
    assert integrate.trapezoid(np.exp(forecast.log_prob(y)), y, axis=0) == pytest.approx(0.98, abs=1e-3)
    samples = forecast.sample(3000)
    assert stats.kstest(forecast.cdf(samples).ravel(), "uniform").pvalue > 0.01
    assert (samples != forecast.sample(3000, seed=1)).all()
    assert forecast.cdf([[-np.inf], [np.inf]]).tolist() == [[0], [1]]


def test_recalibration_follows_isotonic_regression_within_each_group():
    random = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [20_000, 20_000, 10])
    z = np.where(group == 0, random.gumbel(size=len(group)), 0.4 * random.normal(size=len(group)) - 1)
    knots = fit_groups(z, group, 3)
    after = stats.norm.cdf(recalibration_map(knots, torch.tensor(group)).forward(torch.tensor(z))[0])
    for own in (group == 0, group == 1):
        isotonic = IsotonicRegression().fit_transform(z[own], stats.rankdata(z[own]) / own.sum())
        np.testing.assert_allclose(after[own], isotonic, atol=0.005)
    torch.testing.assert_close(knots[2], fit_groups(z, 0 * group, 1)[0])


@pytest.mark.parametrize("scores", [np.zeros(100), np.repeat([-1.0, 0.0, 2.0], 400)])
def test_recalibration_rises_strictly_on_tied_scores(scores):
    assert (fit_groups(scores, np.zeros(len(scores), np.int64), 1).diff() > 0).all()


def test_a_discrete_forecast_is_a_mass_function_on_its_grid():
    forecast = forecast_of(Standardise(t(3.2), t(0.8)), 0.7, 0.2, Grid(3.0, 0.5))
    values = np.arange(-10, 20, 0.5)[:, None]
    mass = np.exp(forecast.log_prob(values))
    np.testing.assert_allclose(mass.cumsum(0), forecast.cdf(values), atol=1e-12)
    np.testing.assert_allclose(forecast.cdf(values) - forecast.chance_below(values), mass, atol=1e-12)
    assert forecast.cdf(3.4) == forecast.cdf(3.0)
    assert forecast.log_prob(3.2) == -np.inf
    assert forecast.quantile(0.3) == values[forecast.cdf(values) >= 0.3][0]


@pytest.mark.parametrize("a", [1.0, 0.5, 0.1])
def test_the_randomized_pit_of_true_forecasts_of_coarse_values_is_uniform(a):
    random = np.random.default_rng(0)
    mean = random.normal(size=50_000)
    y = np.round(mean + 0.4 * random.normal(size=len(mean)))
    forecast = forecast_of(Standardise(torch.tensor(mean), t(0.4)), a, random.random(len(y)), Grid(0.0, 1.0))
    pit = forecast.pit(y)
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    assert (forecast.chance_below(y) - 1e-12 <= pit).all()
    assert (pit <= forecast.cdf(y) + 1e-12).all()


def test_masses_far_in_either_tail_are_exact():
    expected = stats.norm.logsf(30) + np.log1p(-np.exp(stats.norm.logsf(30.1) - stats.norm.logsf(30)))
    np.testing.assert_allclose(log_normal_mass(t(30.0, -30.1), t(30.1, -30.0)), expected)


def test_arguments_of_the_wrong_shape_or_range_are_refused():
    forecast = forecast_of(SKEWED, 0.5, [0.2, 0.4, 0.6])
    with pytest.raises(InputError, match="3 rows but 2 values"):
        forecast.quantile([0.1, 0.9])
    with pytest.raises(InputError, match="between 0 and 1"):
        forecast.quantile(1.0)
