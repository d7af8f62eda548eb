"""A small made-up shop whose households come back to their own items, with attributes and a passing craze."""

import numpy as np
import pandas as pd

import lightning_ccf

AISLES = ["dairy", "bakery", "garden"]
ITEMS, USERS, DAYS = 90, 120, 100
SMALL = {
    "backbone.dim": 8,
    "backbone.max_history": 10,
    "constraint.name": "none",
    "evaluation.probe_users": 0,
    "logging.tensorboard": False,
    "train.catch_up_epochs": 1,
    "train.learning_rate": 0.02,
    "train.max_epochs": 3,
}


def shop_log(seed=0):
    """A household keeps to one aisle and to five favourites in it. From day 70 everyone buys `p89`."""
    random, rows = np.random.default_rng(seed), []
    for user in range(USERS):
        aisle = np.arange(user % 3, ITEMS - 1, 3)
        favourites = random.choice(aisle, 5, replace=False)
        # The last households join during the held-out days.
        days = range(0 if user < 110 else 82 + user % 2 * 13, DAYS)
        for day in sorted(random.choice(days, min(8, len(days) // 2), replace=False)):
            basket = {*random.choice(favourites, 2), random.choice(aisle), *([89] if day >= 70 else [])}
            time = pd.Timestamp("2026-01-01") + pd.Timedelta(days=int(day), minutes=user)
            rows += [
                (f"h{user}", f"p{item}", time, random.integers(1, 6), ["app", "till"][day % 2])
                for item in basket
            ]
    return pd.DataFrame(rows, columns=["user", "item", "time", "rating", "channel"]).sort_values(
        "time", kind="stable"
    )


def side_tables(folder):
    """`twin` has no events and the attributes of `p0`. `stranger` has none either, and lives like `h0`."""
    numbers = [*range(ITEMS), 0]
    items = {
        "item": [*(f"p{n}" for n in range(ITEMS)), "twin"],
        "title": [*(f"<b>Product</b> {n}" for n in range(ITEMS)), "Twin"],
        "aisle": [AISLES[n % 3] for n in numbers],
        "brand": [1000 + n % 30 for n in numbers],
        "tags": ["fresh|local" if n % 2 else "fresh" for n in numbers],
    }
    users = {
        "user": [*(f"h{n}" for n in range(USERS)), "stranger"],
        "home": [f"kind{n % 3}" for n in range(USERS + 1)],
    }
    for name, table in (("items", items), ("users", users)):
        pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
    return {
        "data.item_features": folder / "items.csv",
        "data.user_features": folder / "users.csv",
        "data.context": "channel",
    }


def train_shop(folder, log, settings=()):
    folder.mkdir(exist_ok=True)
    log.to_csv(folder / "log.csv", index=False)
    settings = SMALL | side_tables(folder) | {"data.path": folder / "log.csv"} | dict(settings)
    lightning_ccf.train("recommender", settings, out=folder / "run")
    return folder / "run"


def visits(rows, users=250, items=120, days=50, start="2025-03-01", seed=0, first_item=0):
    """A log with no tastes, in which `p<first_item>` sells best and each next item less."""
    random = np.random.default_rng(seed)
    ranks = (items ** random.random(rows) - 1).round().astype(int)
    return pd.DataFrame(
        {
            "user": [f"c{n}" for n in random.integers(users, size=rows)],
            "item": [f"p{(rank + first_item) % items}" for rank in ranks],
            "time": pd.Timestamp(start)
            + pd.to_timedelta(np.sort(random.integers(days * 1440, size=rows)), "min"),
        }
    )
