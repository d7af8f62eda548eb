"""The plain forecasts of the default forecaster on real tables, as means over random 90/10 splits.

python -m benchmarks.forecast_quality [TABLE ...] [--splits 5]

The tables are read from LCCF_DATA_DIR. On four of them LightGBM is run on the same rows, with the same
validation rows to stop on. `losses` is simulated.
"""

import argparse
import os
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import lightning_ccf
from benchmarks.forecaster_peers import run_lightgbm, split_rows
from benchmarks.simulated_tables import loan_losses

TABLES = ("insurance", "crime", "losses", "uci-yacht", "uci-concrete", "uci-power", "adult", "uci-protein")
_WITH_QUANTILE_PEER = ("insurance", "uci-power", "uci-protein")
_LEVELS = np.array([0.05, 0.5, 0.95])
_ADULT = (
    "age workclass fnlwgt education education_years marital_status occupation relationship race sex "
    "capital_gain capital_loss hours country y"
)


def read_table(name: str) -> pd.DataFrame:
    """With the target as `y`."""
    if name == "losses":
        return loan_losses(5000)
    folder = Path(os.environ["LCCF_DATA_DIR"]) / name
    if name == "insurance":
        return pd.read_csv(folder / "insurance.csv").rename(columns={"charges": "y"})
    if name == "adult":
        files = [folder / "train.csv", folder / "test.csv"]
        return pd.concat(
            (pd.read_csv(f, names=_ADULT.split(), skipinitialspace=True) for f in files), ignore_index=True
        )
    table = pd.read_csv(folder / "data.txt", sep=r"\s+", header=None)
    return table.set_axis([*(f"x{at}" for at in range(table.shape[1] - 1)), "y"], axis=1)


def interval_scores(forecasts: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    errors = forecasts[["lower", "median", "upper"]].to_numpy() - y.to_numpy()[:, None]
    return {
        "pinball": (errors * ((errors > 0) - _LEVELS)).mean(),
        "coverage": ((errors[:, 0] <= 0) & (errors[:, 2] >= 0)).mean(),
        "median error": np.median(np.abs(errors[:, 1])),
    }


def one_split(name: str, seed: int, run: Path) -> dict[str, Any]:
    # The test rows are forecast below, so the served model must not learn them.
    settings = {"seed": seed, "data.test_share": 0.1, "forecaster.refit": False, "logging.tensorboard": False}
    if name == "adult":
        settings["evaluation.groups"] = "sex,race"
    preset, table = ("crime", None) if name == "crime" else ("forecaster", read_table(name))
    started = time.process_time()
    metrics = lightning_ccf.train(preset, settings, data=table, out=run).attrs
    plain, splits = metrics["baselines"]["unrandomized"], split_rows(run / "prepared")
    scores = {
        "CPU seconds": time.process_time() - started,
        "nll": plain["nll"],
        "nll jittered": plain["nll_jittered"],
    }
    y = splits["test"]["y"]
    forecasts = lightning_ccf.forecast(run, input=splits["test"])
    if name == "adult":
        named = [group for group in metrics["details"]["test"]["groups"] if group["kind"] == "named"]
        peer = run_lightgbm("probability", splits)
        scores |= {
            "brier": plain["brier"],
            "auc": plain["auc"],
            "LightGBM brier": ((peer["probability"] - y) ** 2).mean(),
        }
        scores |= {"sexes and races off": sum(group["rate_alarm"] for group in named)}
        women = next(group for group in named if group["name"] == "sex: Female")
        return scores | {"women observed": women["observed_rate"], "women forecast": women["expected_rate"]}
    scores |= interval_scores(forecasts, y)
    if name in _WITH_QUANTILE_PEER:
        peer = run_lightgbm("quantiles", splits)
        scores |= {f"LightGBM {key}": value for key, value in interval_scores(peer, y).items()}
        scores["LightGBM CPU seconds"] = peer["seconds"][0]
    if name == "losses":
        fresh = loan_losses(20_000, seed=1 + seed)
        forecasts = lightning_ccf.forecast(run, input=fresh)
        scores |= {"chance of a loss": forecasts["probability"].mean(), "rate": (fresh["y"] > 0).mean()}
        scores |= {"least quantile": forecasts.filter(regex="^q|lower").min(axis=None)}
    if name == "crime":
        dialled = lightning_ccf.audit(run, ["forecaster.worst_group=0.22"]).attrs["metrics"]
        scores |= {"nll at 0.22": dialled["nll"], "worst group there": dialled["worst_group@0.2"]}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in options.tables}
    for seed, name in product(range(options.splits), options.tables):
        with tempfile.TemporaryDirectory() as folder:
            results[name].append(scores := one_split(name, seed, Path(folder) / "run"))
        print(name, seed, ", ".join(f"{key} {value:.4g}" for key, value in scores.items()), flush=True)
    for name, rows in results.items():
        print(f"\n{name}", pd.DataFrame(rows).agg(["mean", "sem"]).T.round(4), sep="\n")


if __name__ == "__main__":
    main()
