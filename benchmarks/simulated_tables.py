"""Tables whose true distribution is known, for the forecaster's benchmarks and tests."""

import numpy as np
import pandas as pd


def hidden_group(rows: int, seed: int = 0) -> pd.DataFrame:
    """A fifth of the rows have targets 1.5 noise deviations higher. No feature but `group` tells which."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    minority = random.random(rows) < 0.2
    y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * (random.normal(size=rows) + 1.5 * minority)
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(group=np.where(minority, "few", "most"), y=y)


def perfect_forecasts(rows: int, seed: int = 0, planted_shift: float = 0.0) -> pd.DataFrame:
    """Targets beside their true mean and deviation; but shifted where `age` > 60 and `region` is north."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.uniform(18, 90, rows),
            "income": random.lognormal(10, 0.5, rows),
            "tenure": random.exponential(5, rows),
            "region": random.choice(["north", "south", "west"], rows),
            "mean": random.normal(size=rows),
            "deviation": random.uniform(0.5, 2, rows),
        }
    )
    planted = (table["age"] > 60) & (table["region"] == "north")
    noise = random.normal(size=rows) + planted_shift * planted
    return table.assign(y=table["mean"] + table["deviation"] * noise)


def friedman(rows: int, seed: int = 0) -> pd.DataFrame:
    """Friedman's (1991) first function of 5 features among 10, with Gaussian noise whose spread varies."""
    random = np.random.default_rng(seed)
    x = random.random((rows, 10))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    y = mean + (0.5 + 2 * x[:, 5]) * random.normal(size=rows)
    return pd.DataFrame(x, columns=[f"x{index}" for index in range(10)]).assign(y=y)


def loan_losses(rows: int, seed: int = 0) -> pd.DataFrame:
    """About 80% of the losses `y` are 0, and the rest lognormal. The score bears on both."""
    random = np.random.default_rng(seed)
    score, amount = random.normal(size=rows), random.lognormal(9, 0.5, rows).round()
    purpose = random.choice(["car", "home", "study"], rows)
    defaults = random.random(rows) < 1 / (1 + np.exp(1.85 + score - 0.6 * (purpose == "car")))
    loss = amount * random.lognormal(-1.5 - 0.2 * score, 0.6)
    return pd.DataFrame({"score": score, "amount": amount, "purpose": purpose, "y": defaults * loss})


def shop_sales(seed: int = 0) -> pd.DataFrame:
    """Three years of six shops' daily sales `y`, with a trend each, seasons, weekends and offers."""
    random = np.random.default_rng(seed)
    dates, shops = pd.date_range("2021-01-01", "2023-12-31"), 6
    years = np.arange(len(dates))[:, None] / 365.25
    offer = random.random((len(dates), shops)) < 0.15
    level = random.uniform(50, 300, shops) * (1 + random.uniform(0.05, 0.4, shops) * years)
    season = 0.25 * np.sin(2 * np.pi * (years + random.random())) + 0.2 * (
        dates.weekday.to_numpy()[:, None] > 4
    )
    y = level * np.exp(season + 0.3 * offer + random.normal(0, 0.12, offer.shape))
    shop = np.tile(list("ABCDEF"), len(dates))
    return pd.DataFrame(
        {"date": dates.repeat(shops), "shop": shop, "offer": 1 * offer.ravel(), "y": y.ravel()}
    )


def daily_rentals(seed: int = 0) -> pd.DataFrame:
    """Two years of one growing series of counts `y`, which follows the weather and a level that wanders."""
    random = np.random.default_rng(seed)
    dates = pd.date_range("2022-01-01", "2023-12-31")
    years = np.arange(len(dates)) / 365.25
    warmth = 12 - 10 * np.cos(2 * np.pi * years) + random.normal(0, 3, len(dates))
    rain = random.exponential(4, len(dates)) * (random.random(len(dates)) < 0.3)
    wander = random.normal(0, 0.012, len(dates)).cumsum()
    rate = 400 * (1 + years) * np.exp(wander - ((warmth - 22) / 20) ** 2 - 0.05 * rain)
    y = random.poisson(rate * random.lognormal(0, 0.1, len(dates)))
    return pd.DataFrame({"date": dates, "warmth": warmth.round(1), "rain": rain.round(1), "y": y})
