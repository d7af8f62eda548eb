"""CCF on the public logs, which are read from LCCF_DATA_DIR."""

import os
from pathlib import Path

import pandas as pd

import lightning_ccf
from benchmarks.ccf_arms import (
    QUICK,
    SEEDS,
    Settings,
    compared,
    constrained,
    interval,
    print_comparison,
)
from benchmarks.markdown import header, row

# The `hybrid` network alone, stopped a little sooner than by default.
NETWORK = {
    "backbone.name": "hybrid",
    "ranker.signals": False,
    "train.catch_up_epochs": 0,
    "train.patience": 2,
    "train.max_epochs": 15,
}


def data_set(name: str) -> tuple[str, Settings]:
    """A preset and overrides."""
    files = {
        "lastfm": "lastfm/events.csv",
        "beauty": "amazon-beauty/events.csv",
        "movietweetings": "movietweetings/ratings.dat",
    }
    if name not in files:
        return name, {}
    split = "time" if name == "movietweetings" else "leave_one_out"
    return "recommender", {
        "data.path": str(Path(os.environ["LCCF_DATA_DIR"]) / files[name]),
        "data.split": split,
    }


def coat(work: Path) -> None:
    arms = {
        "base": {},
        "ips": {"loss.ips": True, "loss.propensity_floor": 0.05},
        "augmentation": constrained("augmentation", 0.5),
        "dropout": constrained("dropout", 0.5),
        "discrete": constrained("discrete", 0.5),
    }
    shared = {"ranker.signals": False, "evaluation.probe_users": 0}
    print_comparison(compared("coat", shared, arms, work / "coat"), "auc")


def accidents(name: str, work: Path) -> None:
    preset, settings = data_set(name)
    arms = {
        "base": {},
        "augmentation": constrained("augmentation", 0.5),
        "discrete": constrained("discrete", 0.5),
    }
    table = compared(preset, settings | NETWORK, arms, work / name, seeds=3)
    print_comparison(table, "ndcg@10", "accident_loss@10")


def backbones(work: Path, seeds: int = SEEDS) -> None:
    header("Backbone", "Most epochs", "Test NDCG@10")
    prepared = lightning_ccf.prepare("ml-100k-paper", out=work / "backbones/prepared")
    settings = QUICK | {"data.path": prepared, "constraint.name": "none", "ranker.signals": False}
    for name, epochs in (("mf", 10), ("ncr", 16)):
        own = settings | {"backbone.name": name, "train.max_epochs": epochs, "evaluation.probe_users": 0}
        runs = (
            lightning_ccf.train("ml-100k-paper", own | {"seed": seed}, out=work / f"backbones/{name}-{seed}")
            for seed in range(seeds)
        )
        mean, width = interval(pd.Series([run.loc["ndcg@10", "test"] for run in runs]))
        row(f"`{name}`", epochs, f"{mean:.3f} ± {width:.3f}")
