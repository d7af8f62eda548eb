"""The default recommender against its baselines on public logs: python -m benchmarks.accuracy --work DIR."""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks.markdown import header, row

NDCG = "ndcg@10"
BASELINES = ("popularity", "trending", "repeat", "item_knn", "ease", "boosting")
PARTS = {"test": "Served", "counts": "Without the network", "network": "The network alone"}
LAST_OUT = {"data.split": "leave_one_out"}


def logs(data, work):
    groceries = data / "complete-journey/transactions.parquet"
    beauty = {"data.path": data / "amazon-beauty/events.csv", **LAST_OUT}
    return {
        "movietweetings": lambda: {"data.path": data / "movietweetings/ratings.dat"},
        "ml-100k-by-time": lambda: {"data.path": data / "ml-100k/u.data"},
        "groceries-sample": lambda: {"data.path": grocery_sample(groceries, work)},
        "groceries": lambda: {"data.path": groceries},
        "ml-100k": lambda: {"data.path": data / "ml-100k/u.data", **LAST_OUT},
        "lastfm": lambda: {"data.path": data / "lastfm/events.csv", **LAST_OUT},
        "beauty": lambda: beauty,
        "beauty-attributes": lambda: beauty | {"data.item_features": data / "amazon-beauty/items.csv"},
    }


def grocery_sample(path, work):
    """500 random households and their 3,000 most bought products, less the last 7 days."""
    file = work / "groceries.parquet"
    if not file.exists():
        log = pd.read_parquet(path, columns=["household_id", "product_id", "transaction_timestamp"])
        log.columns = ["user", "item", "time"]
        log = log[
            log["user"].isin(np.random.default_rng(0).choice(np.unique(log["user"]), 500, replace=False))
        ]
        log = log[log["item"].isin(log["item"].value_counts().index[:3000])]
        log[log["time"] < log["time"].max() - pd.Timedelta(days=7)].to_parquet(file, index=False)
    return file


def measured(verb, out, *arguments, **options):
    """The run's metrics and its CPU seconds. A run that is there already is not made again."""
    record = out.with_suffix(".json")
    if not record.exists():
        started = time.process_time()
        metrics = verb(*arguments, out=out, **options).attrs
        record.write_text(json.dumps(metrics | {"cpu_seconds": time.process_time() - started}))
    return json.loads(record.read_text())


def accuracy(name, settings, seeds, work):
    runs = [
        measured(lightning_ccf.train, work / f"{name}-{s}", "recommender", settings | {"seed": s})
        for s in range(seeds)
    ]
    scores = {each: mean(r["baselines"][each][NDCG] for r in runs) for each in runs[0]["baselines"]}
    leads = [run["details"]["test"]["leads"][max(scores, key=scores.get)] for run in runs]
    row(
        name,
        seeds,
        # A run whose network is not served has no separate scores without it.
        *(f"{mean(run.get(part, run['test'])[NDCG] for run in runs):.4f}" for part in PARTS),
        *(f"{scores[each]:.4f}" if each in scores else "" for each in BASELINES),
        "{:+.4f} ({:+.4f}, {:+.4f})".format(
            *(mean(lead[key] for lead in leads) for key in ("mean", "low", "high"))
        ),
        f"{mean(run['cpu_seconds'] for run in runs) / 60:.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="Overrides for the logs.")
    parser.add_argument("studies", nargs="*", help="Names of logs. Unset: all.")
    options = parser.parse_args()
    work, data = options.work, Path(os.environ["LCCF_DATA_DIR"])
    work.mkdir(parents=True, exist_ok=True)
    known = logs(data, work)
    studies = options.studies or list(known)
    header("Log", "Seeds", *PARTS.values(), *BASELINES, "Lead over the best baseline", "CPU minutes")
    for name in studies:
        accuracy(name, known[name]() | dict(each.split("=") for each in options.set), options.seeds, work)


if __name__ == "__main__":
    main()
