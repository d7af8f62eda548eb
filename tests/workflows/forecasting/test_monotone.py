"""`forecaster.monotone` holds for every pair of rows, also where the data and the repair pull against it."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.tasks import load_config
from tests.forecasters import fitted, mixed_table

TARGETS = {
    "signed": (lambda y, random: y, {}),
    "yes or no": (lambda y, random: 1 * (y > 0), {}),
    "stars": (lambda y, random: (y + 3).round().clip(1, 5), {}),
    "rare losses": (lambda y, random: (y - 4.5).clip(lower=0), {}),
    "capped losses": (lambda y, random: y.clip(0, 3).mask(random.random(len(y)) < 0.1, 1.5), {}),
    "exposed counts": (lambda y, random: random.poisson(np.exp(y / 3)), {"data.exposure": "years"}),
    "exposed losses": (lambda y, random: y.clip(lower=0) ** 2, {"data.exposure": "years"}),
    "over time": (lambda y, random: y, {"data.time": "day", "data.legitimate": "day"}),
}


def wavy(rows, random):
    """`up` and `down` have their directions only on the whole, and the hidden `sex` needs a repair."""
    table = pd.DataFrame({"up": random.normal(size=rows), "down": random.integers(0, 6, rows)})
    table = table.assign(other=random.normal(size=rows), sex=random.choice(["f", "m"], rows))
    table = table.assign(years=random.uniform(0.2, 2, rows), day=random.integers(0, 200, rows))
    y = table["up"] + 1.5 * np.sin(3 * table["up"]) - 0.4 * table["down"] + (table["down"] == 3)
    y += (table["sex"] == "f") * (1 + 2 * (table["other"] > 0))
    return table, y + random.normal(size=rows) * (0.3 + (table["up"] < 0))


@pytest.mark.parametrize("kind", TARGETS)
def test_no_pair_of_rows_breaks_a_constraint(tmp_path, kind):
    random, (target, settings) = np.random.default_rng(0), TARGETS[kind]
    table, y = wavy(3000, random)
    settings = settings | {"forecaster.monotone": "up:up,down:down", "train.max_epochs": 8}
    settings |= {"data.hidden": "sex", "forecaster.repair_groups": "sex", "data.validation_share": 0.4}
    found = fitted(table.assign(y=target(y, random)), tmp_path, settings)
    assert found.test.details["repair"]["groups"]
    low = wavy(3000, random)[0].assign(up=random.standard_cauchy(3000))
    steps = (
        random.exponential(size=(2, 3000))
        * 10.0 ** random.integers(-3, 2, 3000)
        * (random.random((2, 3000)) < 0.7)
    )
    high = low.assign(up=low["up"] + steps[0], down=low["down"] - steps[1])
    before, after = (found.forecaster.forecast(rows).plain() for rows in (low, high))
    levels = [[0.001], [0.05], [0.3], [0.5], [0.8], [0.95], [0.999]]
    assert (after.quantile(levels) - before.quantile(levels)).min() > -1e-9
    assert (after.cdf([[0], [1], [2.5]]) - before.cdf([[0], [1], [2.5]])).max() < 1e-12
    rises = after.mean - before.mean
    assert rises.min() > -1e-12 and rises.max() > 0.2 * before.mean.std()


def test_directions_may_be_written_as_words_signs_or_a_mapping():
    ways = [
        "forecaster.monotone=a:up,b:down",
        "forecaster.monotone={a: 1, b: -1}",
        "forecaster.monotone=a:+,b:decreasing",
    ]
    assert {load_config("forecaster", [way]).forecaster.monotone for way in ways} == {("a:up", "b:down")}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"forecaster.monotone": "town:up"}, "'town', which holds categories"),
        ({"forecaster.monotone": "height:up"}, "'height', which is no feature"),
        ({"forecaster.monotone": "size"}, "neither COLUMN:up nor COLUMN:down"),
        ({"forecaster.monotone": "size:up,size:down"}, "listed twice"),
        ({"forecaster.monotone": "size:up", "data.hidden": "size"}, "hidden from the model"),
        ({"forecaster.monotone": "size:up", "forecaster.repair_groups": "size"}, "break their order"),
        ({"forecaster.monotone": "size:up", "forecaster.name": "paic"}, "paic cannot"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        lightning_ccf.train("forecaster", settings, data=mixed_table(200), out=tmp_path / "run")
