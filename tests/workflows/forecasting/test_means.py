"""Expected values: against known truths, under exposure, and in sum."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lightning_ccf
from benchmarks.simulated_tables import loan_losses
from lightning_ccf import InputError, forecast
from tests.forecasters import fitted, mixed_table

LONGER = {"train.max_epochs": 12}
LEVELS = (np.arange(4000)[:, None] + 0.5) / 4000


def policies(rows, seed=0):
    """Claims come at the rate `rate`, and each costs 200 on average."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"risk": random.normal(size=rows), "zone": random.choice(["a", "b", "c"], rows)})
    table["years"] = random.uniform(0.05, 3, rows)
    rate = 0.3 * np.exp(0.5 * table["risk"] + 0.6 * (table["zone"] == "a"))
    claims = random.poisson(rate * table["years"])
    cost = random.gamma(2 * claims + 1e-300, 100) * (claims > 0)
    return (
        table,
        rate,
        {
            "claims": claims,
            "cost": cost,
            "any": 1 * (claims > 0),
            "many": random.poisson(200 * rate * table["years"]),
        },
    )


@pytest.mark.parametrize(("kind", "size"), [("claims", 1), ("cost", 200), ("many", 200)])
def test_means_are_proportional_to_exposure_and_near_the_truth(tmp_path, kind, size):
    table, rate, targets = policies(5000)
    model = fitted(table.assign(y=targets[kind]), tmp_path, LONGER | {"data.exposure": "years"}).forecaster
    once, twice, never = (model.forecast(table.assign(years=table["years"] * times)) for times in (1, 2, 0))
    np.testing.assert_allclose(twice.mean, 2 * once.mean, rtol=1e-9)
    assert np.median(np.abs(np.log(once.mean / (size * rate * table["years"])))) < 0.1
    assert not never.mean.any() and not never.quantile(0.999).any() and (never.plain().cdf(0) == 1).all()
    assert stats.kstest(once.plain().pit(targets[kind]), "uniform").statistic < 0.04
    if kind != "many":
        np.testing.assert_allclose(once.probability, -np.expm1(-rate * table["years"]), atol=0.2)
        assert (twice.probability >= once.probability).all()


def test_a_chance_of_yes_grows_with_exposure_as_a_hazard_does(tmp_path):
    table, rate, targets = policies(5000)
    model = fitted(table.assign(y=targets["any"]), tmp_path, LONGER | {"data.exposure": "years"}).forecaster
    found = model.forecast(table)
    assert np.abs(found.probability + np.expm1(-rate * table["years"])).mean() < 0.03
    np.testing.assert_allclose(found.mean, found.probability)
    assert not model.forecast(table.assign(years=0)).probability.any()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"years": -1.0}, "'years' holds '-1.0' in row 4 .* not an exposure of 0 or more"),
        ({"years": np.nan}, "'years' is missing in row 4"),
        ({"years": 0.0, "y": 2}, "holds 2 in row 4 .* exposure 'years' is 0"),
        ({"y": -1}, "holds -1 in row 4 .* 0 or more"),
    ],
)
def test_a_bad_exposure_is_told_with_its_row(tmp_path, change, words):
    table, _, targets = policies(200)
    table["y"] = targets["claims"]
    table.loc[2, list(change)] = list(change.values())
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=words):
        lightning_ccf.prepare(
            "forecaster", {"data.path": tmp_path / "t.csv", "data.exposure": "years"}, out=tmp_path / "p"
        )


TARGETS = {
    "signed": lambda t: t["y"],
    "stars": lambda t: (t["y"] / 2 + 3).round().clip(1, 5),
    "losses": lambda t: (t["y"] - 1).clip(lower=0) ** 1.5,
    "whole numbers": lambda t: (10 * (t["y"] - 1)).clip(lower=0).round(),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_the_mean_is_that_of_the_repaired_distribution_and_adds_up_by_group(tmp_path, kind):
    table = mixed_table(4000).pipe(lambda t: t.assign(y=TARGETS[kind](t)))
    settings = LONGER | {"data.hidden": "sex", "forecaster.repair_groups": "sex", "data.test_share": 0.01}
    model = fitted(table, tmp_path, settings).forecaster
    few, spread = model.forecast(table[:40]), table["y"].std()
    np.testing.assert_allclose(few.mean, few.plain().quantile(LEVELS).mean(0), atol=0.03 * spread, rtol=0.08)
    errors = model.forecast(table).mean - table["y"]
    assert errors.groupby(table["sex"]).mean().abs().max() < 0.01 * spread
    assert abs(errors.mean()) < 0.005 * spread
    assert max(errors.groupby(table[name]).mean().abs().max() for name in ("sex", "town")) < 0.05 * spread


def test_means_add_up_under_a_tail_without_a_variance(tmp_path):
    table = loan_losses(6000)
    table["y"] = (table["y"] > 0) * 100 * (1 + np.random.default_rng(1).pareto(1.4, len(table)))
    means = fitted(table, tmp_path, LONGER | {"data.test_share": 0.01}).forecaster.forecast(table).mean
    assert means.sum() == pytest.approx(table["y"].sum(), rel=0.03)
    assert means.min() >= 0 and means.max() < 30 * means.mean()


def test_one_mistyped_amount_sets_no_price_and_many_large_ones_do(tmp_path):
    table = loan_losses(3000)
    for count, amount in ((1, 1e12), (300, 1e8)):
        changed = table.assign(y=table["y"].mask(table.index < count, amount))
        found = fitted(changed, tmp_path / str(count), {"data.test_share": 0.01})
        model = found.forecaster
        assert found.test.details["unpriced"] == pytest.approx((count == 1) * amount / 3000, rel=0.03)
        assert model.forecast(table).mean.mean() == pytest.approx(
            (changed if count > 1 else table)["y"].mean(), rel=0.25
        )


def test_a_rows_mean_is_the_same_in_any_batch(forecaster_run):
    rows, model = mixed_table(5000, seed=2), lightning_ccf.load(forecaster_run)
    np.testing.assert_allclose(model.forecast(rows[-3:]).mean, model.forecast(rows).mean[-3:], rtol=1e-10)
    np.testing.assert_allclose(
        forecast(forecaster_run, input=rows[-3:])["mean"], model.forecast(rows[-3:]).mean
    )
    assert len(model.forecast(rows[:0]).mean) == 0
