"""Runs in the peers' own environment: python lightgbm_peer.py METHOD FOLDER

FOLDER holds train, validation and test as Parquet files, whose target is `y`. The forecasts for the test rows
are written there as forecasts.parquet.
"""

import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

LEVELS = (0.05, 0.5, 0.95)
LEAVES = (7, 63)
# Leaves, the least rows in one, and the share of features that a tree sees.
TUNED = list(product((3, 7, 31), (50, 500), (0.4, 1.0)))


def boosted(splits: dict[str, pd.DataFrame], **objective: object) -> lightgbm.Booster:
    """The number of trees and of leaves are chosen on the validation rows."""
    train, validation = (
        lightgbm.Dataset(features(splits[n]), splits[n]["y"]) for n in ("train", "validation")
    )
    shared = {"learning_rate": 0.05, "num_threads": 1, "verbose": -1, "seed": 0, **objective}
    stopping = lightgbm.early_stopping(50, verbose=False)
    models = [
        lightgbm.train(shared | {"num_leaves": leaves}, train, 1500, [validation], callbacks=[stopping])
        for leaves in LEAVES
    ]
    return min(models, key=lambda model: min(model.best_score["valid_0"].values()))


def features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="y")


def refitted(model: lightgbm.Booster, known: lightgbm.Dataset) -> lightgbm.Booster:
    """The same settings and number of trees, on the training and validation rows together."""
    return lightgbm.train(model.params | {"num_iterations": max(model.best_iteration, 1)}, known)


def rates(splits: dict[str, pd.DataFrame], **objective: object) -> dict[str, np.ndarray]:
    """Means in proportion to the exposure `expo`, by the best of `TUNED` on the validation rows."""

    def data(rows: pd.DataFrame) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            features(rows).drop(columns="expo"), rows["y"] / rows["expo"], weight=rows["expo"]
        )

    models = []
    for leaves, least, share in TUNED:
        settings = {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": share, **objective}
        settings |= {
            "learning_rate": 0.03,
            "bagging_fraction": 0.7,
            "bagging_freq": 1,
            "num_threads": 1,
            "verbose": -1,
        }
        stopping = lightgbm.early_stopping(50, verbose=False)
        models.append(
            lightgbm.train(
                settings, data(splits["train"]), 2000, [data(splits["validation"])], callbacks=[stopping]
            )
        )
    best = min(models, key=lambda model: min(model.best_score["valid_0"].values()))
    model, test = refitted(best, data(pd.concat([splits["train"], splits["validation"]]))), splits["test"]
    return {"mean": model.predict(features(test).drop(columns="expo")) * test["expo"].to_numpy()}


def quantiles(splits: dict[str, pd.DataFrame], refit: bool = False) -> dict[str, np.ndarray]:
    """Conformalised quantile regression (Romano, Patterson and Candes 2019)."""
    models = [boosted(splits, objective="quantile", alpha=level) for level in LEVELS]
    held_out = np.sort([model.predict(features(splits["validation"])) for model in models], 0)
    if refit:
        known = pd.concat([splits["train"], splits["validation"]])
        models = [refitted(model, lightgbm.Dataset(features(known), known["y"])) for model in models]
    test = np.sort([model.predict(features(splits["test"])) for model in models], 0)
    y = splits["validation"]["y"].to_numpy()
    misses = np.maximum(held_out[0] - y, y - held_out[2])
    margin = np.quantile(misses, min(1, 0.9 * (1 + 1 / len(y))), method="higher")
    return {"lower": test[0] - margin, "median": test[1], "upper": test[2] + margin}


def probability(splits: dict[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    return {"probability": boosted(splits, objective="binary").predict(features(splits["test"]))}


def counts(splits: dict[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    return {"mean": boosted(splits, objective="poisson").predict(features(splits["test"]))}


def mcgrad(splits: dict[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    """Multicalibrates the column `probability`, with its own defaults."""
    from mcgrad.methods import MCGrad

    rows = pd.concat([splits["train"], splits["validation"]], ignore_index=True)
    others = features(rows).drop(columns="probability")
    kinds = {
        "categorical_feature_column_names": list(others.select_dtypes("category")),
        "numerical_feature_column_names": list(others.select_dtypes("number")),
    }
    model = MCGrad(lightgbm_params={"n_jobs": 1})
    model.fit(rows, "probability", "y", **kinds)
    return {"probability": model.predict(splits["test"], "probability", **kinds)}


METHODS = {
    "quantiles": quantiles,
    "refitted_quantiles": partial(quantiles, refit=True),
    "probability": probability,
    "counts": counts,
    "poisson_rates": partial(rates, objective="poisson"),
    "tweedie_rates": partial(rates, objective="tweedie", tweedie_variance_power=1.5),
    "mcgrad": mcgrad,
}


def main(method: str, folder: str) -> None:
    splits = {
        name: pd.read_parquet(Path(folder) / f"{name}.parquet") for name in ("train", "validation", "test")
    }
    for name in splits["train"].select_dtypes(exclude="number"):
        kind = pd.CategoricalDtype(sorted(splits["train"][name].dropna().unique()))
        splits = {split: table.astype({name: kind}) for split, table in splits.items()}
    started = time.process_time()
    columns = METHODS[method](splits)
    forecasts = pd.DataFrame(columns).assign(seconds=time.process_time() - started)
    forecasts.to_parquet(Path(folder) / "forecasts.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
