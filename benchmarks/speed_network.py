"""The default network beside `hybrid`, each alone, with each user's last like as the test."""

import os
from pathlib import Path
from statistics import mean

import pandas as pd

import lightning_ccf
from benchmarks.accuracy import LAST_OUT, NDCG, measured
from benchmarks.markdown import row

_ALONE = LAST_OUT | {"ranker.signals": False, "constraint.name": "none", "scaling.threads": 1}
_HYBRID = {"backbone.name": "hybrid", "train.max_epochs": 50}


def beside_hybrid(work: Path) -> None:
    data = Path(os.environ["LCCF_DATA_DIR"])
    work.mkdir(parents=True, exist_ok=True)
    views = pd.read_parquet(data / "kuairand/log.parquet").query("rating == 1").drop(columns="rating")
    views.to_parquet(work / "long-views.parquet")
    # The small logs have few test users, and so get more seeds.
    for name, path, seeds, target in (
        ("lastfm", data / "lastfm/events.csv", 3, 1),
        ("ml-100k", data / "ml-100k/u.data", 3, 1),
        ("beauty", data / "amazon-beauty/events.csv", 1, 1),
        ("kuairand", work / "long-views.parquet", 1, 1.05),
    ):
        both = [
            [
                measured(
                    lightning_ccf.train,
                    work / f"{name}-{arm}-{seed}",
                    "recommender",
                    _ALONE | keys | {"data.path": path, "seed": seed},
                )
                for seed in range(seeds)
            ]
            for arm, keys in (("default", {}), ("hybrid", _HYBRID))
        ]
        own, other = (mean(run["test"][NDCG] for run in runs) for runs in both)
        row(
            f"Test NDCG@10 on {name}", f"{own:.4f}", f"{other:.4f}", f"{own / other:.2f}", f"{target} or more"
        )
        own, other = (mean(run["cpu_seconds"] for run in runs) for runs in both)
        row("Its CPU seconds", f"{own:.0f}", f"{other:.0f}", f"{own / other:.2f}", "at most 0.5")
