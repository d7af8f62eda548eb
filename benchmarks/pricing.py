"""The default forecaster's means on the motor policies `bemtpl97`, against a tuned LightGBM's.

    python -m benchmarks.pricing [nclaims amount] [--splits 5] [--hide-sex]

Both sides get a random 80% of the policies, and are scored on the rest.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import mean_tweedie_deviance

import lightning_ccf
from benchmarks.forecaster_peers import run_lightgbm

_POWERS = {"nclaims": 1.0, "amount": 1.5}


def one_split(target: str, seed: int, hidden: list[str], run: Path) -> dict[str, Any]:
    policies = pd.read_parquet(Path(os.environ["LCCF_DATA_DIR"]) / "bemtpl97" / "policies.parquet")
    policies = policies.rename(columns={target: "y"}).drop(columns=[*_POWERS], errors="ignore")
    draws = np.random.default_rng(seed).random(len(policies))
    known, test = policies[draws < 0.8], policies[draws >= 0.8]
    started = time.process_time()
    settings = {"seed": seed, "data.exposure": "expo", "data.hidden": hidden, "logging.tensorboard": False}
    lightning_ccf.train("forecaster", settings, data=known, out=run)
    scores = {"CPU seconds": time.process_time() - started}
    splits = {"train": policies[draws < 0.68], "validation": known[draws[draws < 0.8] >= 0.68], "test": test}
    method = "poisson_rates" if target == "nclaims" else "tweedie_rates"
    peer = run_lightgbm(method, {name: rows.drop(columns=["id", *hidden]) for name, rows in splits.items()})
    y, exposure = test["y"].to_numpy(float), test["expo"].to_numpy()
    means = {
        "ours": lightning_ccf.forecast(run, input=test)["mean"].to_numpy(),
        "LightGBM": peer["mean"].to_numpy(),
        "constant": exposure * known["y"].sum() / known["expo"].sum(),
    }
    for name, mean in means.items():
        by_exposure = mean_tweedie_deviance(
            y / exposure, mean / exposure, sample_weight=exposure, power=_POWERS[target]
        )
        scores[name] = by_exposure * exposure.mean()
    scores |= {"lead": scores["LightGBM"] - scores["ours"], "LightGBM CPU seconds": peer["seconds"][0]}
    scores["LightGBM expected over actual"] = means["LightGBM"].sum() / y.sum()
    scores["constant expected over actual"] = means["constant"].sum() / y.sum()
    for name, rows in {"all": y >= 0, **{sex: test["sex"] == sex for sex in ("female", "male")}}.items():
        errors = (means["ours"] - y)[rows]
        scores[f"expected over actual, {name}"] = 1 + errors.sum() / y[rows].sum()
        scores[f"standard errors off, {name}"] = errors.sum() / np.sqrt(np.square(errors).sum())
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=list(_POWERS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--hide-sex", action="store_true", help="Keep it from both sides.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for target in options.targets:
        results = []
        for seed in range(options.splits):
            with tempfile.TemporaryDirectory() as folder:
                results.append(
                    scores := one_split(target, seed, ["sex"] * options.hide_sex, Path(folder) / "run")
                )
            print(target, seed, ", ".join(f"{key} {value:.5g}" for key, value in scores.items()), flush=True)
        print(f"\n{target}", pd.DataFrame(results).agg(["mean", "sem"]).T.round(5), sep="\n")


if __name__ == "__main__":
    main()
