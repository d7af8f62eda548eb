from contextlib import contextmanager

import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.recommender.ranking.training import stage
from tests.recommender.ranker.logs import QUICK, ordered_log
from tests.shops import shop_log, train_shop


@pytest.fixture(scope="module", autouse=True)
def _short_ranker_stages():
    with short_stages():
        yield


@contextmanager
def short_stages():
    """A run trains three rankers, whose full length would be most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "_STEPS", 100)
        yield


@pytest.fixture(scope="package")
def shop_events():
    """Three shops' households together, since one shop gives too few lists to train a ranker on."""
    parts = [shop_log(seed) for seed in range(3)]
    parts = [
        part.assign(user=part["user"] + suffix) for part, suffix in zip(parts, ("", "b", "c"), strict=True)
    ]
    return pd.concat(parts).sort_values("time", kind="stable").reset_index(drop=True)


@pytest.fixture(scope="package")
def shop_run(shop_events, tmp_path_factory):
    """Repeats, item attributes, user features and event fields. Ratings of 1 are dislikes."""
    settings = QUICK | {"ranker.horizon": "next", "data.positive_from": 2}
    with short_stages():
        return train_shop(tmp_path_factory.mktemp("shop"), shop_events, settings)


@pytest.fixture(scope="package")
def ordered_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("ordered")
    settings = QUICK | {"ranker.horizon": "next", "backbone.dim": 16, "train.max_epochs": 6}
    with short_stages():
        lightning_ccf.train("recommender", settings, data=ordered_log(), out=run)
    return run
