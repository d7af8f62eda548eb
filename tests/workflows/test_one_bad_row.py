"""No single row, and no single user, changes more than a small share of other users' lists."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from tests.shops import SMALL, visits

# The best sellers change halfway, so the lists rest on the trend, which is the easiest part to move.
LOG = pd.concat(
    [visits(1500, 500, days=25), visits(1500, 500, days=25, start="2025-03-26", seed=1, first_item=60)]
)
LOG = LOG.drop_duplicates(["user", "item"])
END, USERS = LOG["time"].max(), [f"c{n}" for n in range(300)]
KINDS = ("late row", "early row", "last row", "one item", "few items", "every item", "daily", "wrong clock")
CASES = [pytest.param(kind, n, marks=[pytest.mark.exhaustive] * (n > 0)) for kind in KINDS for n in range(4)]
DAY = visits(100, 500, days=1, start="2025-04-20", seed=5, first_item=60)
RARE = [f"p{n}" for n in range(35, 58)]


def intruder(kind, seed):
    """One user's rows, for items that hardly sell."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    rare = random.permutation(RARE)
    count = 1 if kind.endswith("row") else 50 if kind == "daily" else int(random.integers(300, 3000))
    days = {
        "late row": 10 ** random.uniform(0, 4),
        "early row": -(10 ** random.uniform(1, 4.3)),
        "last row": 0,
        "daily": -np.arange(count),
        "wrong clock": random.uniform(3, 25) + random.uniform(0, 1, count),
    }.get(kind, -random.uniform(0, 10 ** random.uniform(-2, 1), count))
    items = {"few items": rare[:8], "wrong clock": rare[:8], "every item": [f"p{n}" for n in range(120)]}
    times = (END + pd.to_timedelta(np.broadcast_to(days, count), "D")).floor("s")
    return pd.DataFrame(
        {"user": "intruder", "item": np.resize(items.get(kind, rare[:1]), count), "time": times}
    )


def lists_of(run):
    return lightning_ccf.load(run).recommend(USERS)[["user", "item"]]


def assert_hardly_changed(before, after, rows):
    changed = 1 - len(before.merge(after)) / len(before)
    # Retraining with another seed changes about 5% of the places.
    assert changed < (0.15 if rows["item"].nunique() < 10 else 0.25)
    assert after["item"].isin(RARE).sum() - before["item"].isin(RARE).sum() < 0.03 * len(USERS)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    lightning_ccf.train("recommender", SMALL, data=LOG, out=folder / "trained")
    lightning_ccf.update(folder / "trained", data=DAY, out=folder / "updated")
    return folder


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_in_the_log(kind, seed, clean, tmp_path):
    rows = intruder(kind, seed)
    lightning_ccf.train("recommender", SMALL, data=pd.concat([LOG, rows]), out=tmp_path)
    assert_hardly_changed(lists_of(clean / "trained"), lists_of(tmp_path), rows)


def test_three_crawlers_in_an_update(clean, tmp_path):
    rows = pd.concat([intruder("one item", 0).assign(user=f"crawler{n}") for n in range(3)])
    lightning_ccf.update(clean / "trained", data=pd.concat([DAY, rows]), out=tmp_path)
    assert_hardly_changed(lists_of(clean / "updated"), lists_of(tmp_path), rows)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_in_an_update(kind, seed, clean, tmp_path):
    rows = intruder(kind, seed)
    lightning_ccf.update(clean / "trained", data=pd.concat([DAY, rows]), out=tmp_path)
    assert_hardly_changed(lists_of(clean / "updated"), lists_of(tmp_path), rows)
