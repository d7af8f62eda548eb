"""Does randomizing free a group that a lender wrongly refuses? Ten rounds of lending to Adult's people.

    python -m benchmarks.lending [--splits 5] [--a 0.5]

A loan is good if the income is over $50,000. The lender starts from records in which every woman's loan was
bad, learns the outcome of each loan that it approves, and trains anew after each round.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lightning_ccf
from benchmarks.forecast_quality import read_table
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.decisions import BAD_LOAN, GOOD_LOAN
from lightning_ccf.forecaster.distributions.forecast import Forecast
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for

_RECORDS, _ROUNDS, _APPLICANTS = 3000, 10, 3500
_TOLERATED = GOOD_LOAN / (GOOD_LOAN - BAD_LOAN)
# How each arm approves, and whether it weighs a loan by the inverse of its chance of approval.
ARMS = {
    "no randomizing": ("plain", False),
    "the dial": ("dial", False),
    "the dial, weighted": ("dial", True),
    "random approvals": ("random", False),
    "random approvals, weighted": ("random", True),
    "true records": ("plain", False),
}


def forecasts(known: pd.DataFrame, rows: pd.DataFrame, seed: int, a: float) -> Forecast:
    """By a default model of the `known` loans, without the report and the second model that `train` makes."""
    with tempfile.TemporaryDirectory() as scratch:
        known.to_parquet(path := Path(scratch) / "known.parquet")
        settings = {"seed": seed, "data.path": path, "data.weight": "weight", "data.test_share": 0.01}
        task = task_for(
            load_config("forecaster", settings | {"forecaster.a": a, "logging.tensorboard": False})
        )
        out, engine = Location.of(scratch), LocalEngine()
        task.prepare(out / "prepared", engine)
        job = FitJob(task.config, task.stages(out / "prepared"), out)
        engine.fit(job, lambda progress: None)
        task.save(out / "prepared", job.weights(), out / "model", engine)
        return lightning_ccf.load(Path(scratch) / "model").forecast(rows)


def approvals(forecast: Forecast, way: str) -> tuple[np.ndarray, np.ndarray]:
    """Who is approved, and with which chance. Random approvals cost what the dial would, by the forecasts."""
    plain, drawn = (own.approval(0, _TOLERATED) for own in (forecast.plain(), forecast))
    if way != "random":
        return plain if way == "plain" else drawn
    worth = GOOD_LOAN + (BAD_LOAN - GOOD_LOAN) * forecast.probability
    chance = np.where(plain[0], 1.0, (drawn[1] - plain[1]) @ worth / worth[~plain[0]].sum())
    return forecast.r > 1 - chance, chance


def one_arm(people: pd.DataFrame, arm: str, seed: int, a: float) -> dict[str, float]:
    (way, is_weighted), known, earned = ARMS[arm], people[:_RECORDS].assign(weight=1.0), 0.0
    if arm != "true records":
        known["y"] = known["y"].mask(known["sex"] == "Female", 1)
    for start in range(_RECORDS, _RECORDS + _ROUNDS * _APPLICANTS, _APPLICANTS):
        rows = people[start : start + _APPLICANTS]
        approved, chance = approvals(forecasts(known, rows, seed, a), way)
        earned += np.where(rows["y"], BAD_LOAN, GOOD_LOAN) @ approved
        known = pd.concat([known, rows[approved].assign(weight=1 / chance[approved] if is_weighted else 1.0)])
    last = people[_RECORDS + _ROUNDS * _APPLICANTS :]
    forecast, is_woman = forecasts(known, last, seed, a), (last["sex"] == "Female").to_numpy()
    approved = approvals(forecast, "plain")[0]
    return {
        "earned in ten rounds": 1000 * earned / (_ROUNDS * _APPLICANTS),
        "earned afterwards": 1000 * np.mean(np.where(last["y"], BAD_LOAN, GOOD_LOAN) * approved),
        "good women approved": approved[is_woman & (last["y"] == 0)].mean(),
        "women's chance of a good loan": 1 - forecast.probability[is_woman].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--a", type=float, default=0.5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("lightning_ccf").setLevel(logging.ERROR)
    adult = read_table("adult").drop(columns="fnlwgt").rename_axis("id").reset_index()
    adult["y"] = adult["y"].str.startswith("<").astype(int)
    results = []
    for seed in range(options.splits):
        for arm in ARMS:
            results.append(
                {"arm": arm, **one_arm(adult.sample(frac=1, random_state=seed), arm, seed, options.a)}
            )
            print(seed, results[-1], flush=True)
    print("Earnings are for 1,000 applicants.")
    print(pd.DataFrame(results).groupby("arm", sort=False).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
