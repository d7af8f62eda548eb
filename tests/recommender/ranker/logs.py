"""Made-up logs for the ranker's tests, and the steps of a run that come before any training."""

import json

import numpy as np
import pandas as pd

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.tasks import load_config, task_for
from tests.shops import SMALL

QUICK = SMALL | {"train.batch_size": 64}
ORDERED_ITEMS = 300


def ordered_log(users=500, length=12):
    """Item n is followed by n + 1. Who liked what does not show the direction, so counts cannot tell it."""
    random, user = np.random.default_rng(0), np.repeat(np.arange(users), length)
    step = np.tile(np.arange(length), users)
    item = (random.integers(ORDERED_ITEMS, size=users)[user] + step) % ORDERED_ITEMS
    # Users hop between stretches of the order, so that both ends of a stretch are open.
    item = (item + random.integers(ORDERED_ITEMS, size=(users, length))[user, step // 4]) % ORDERED_ITEMS
    minutes = np.sort(random.integers(50 * 1440, size=(users, length)), axis=1).ravel() + step
    time = pd.Timestamp("2025-03-01") + pd.to_timedelta(minutes, "min")
    return pd.DataFrame({"user": [f"c{n}" for n in user], "item": [f"p{n}" for n in item], "time": time})


def prepared_task(events, folder, settings=()):
    """The task for these events, and where they are prepared."""
    folder.mkdir(exist_ok=True)
    events.to_csv(folder / "log.csv", index=False)
    settings = QUICK | {"data.path": folder / "log.csv"} | dict(settings)
    prepared = lightning_ccf.prepare("recommender", settings, out=folder / "prepared")
    return task_for(load_config("recommender", settings)), Location.of(prepared)


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def nanoseconds(times):
    return times.astype("datetime64[ns]").astype("int64").to_numpy()
