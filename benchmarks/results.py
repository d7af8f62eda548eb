"""Makes the tables of docs/results.md.

    LCCF_DATA_DIR=DATA OMP_NUM_THREADS=1 python -m benchmarks.results --work DIR [STUDY]...

A study is `lccf compare` on one data set, or a grid of results_grids.py. The same command again resumes.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import pandas as pd

import lightning_ccf
from benchmarks.markdown import header, row
from benchmarks.results_coat_biases import coat_biases
from benchmarks.results_data import data_set
from benchmarks.results_grids import backbones, variants

# Trials an arm, and seeds.
BUDGETS = {
    "coat": (12, 5),
    "coat-no-features": (12, 5),
    "simulated-embedding": (6, 5),
    "simulated-rules": (6, 5),
    "movietweetings": (12, 5),
    "ml-100k": (12, 5),
}
STUDIES = {
    "variants-coat": partial(variants, "coat", 3),
    "variants-ml-100k": partial(variants, "ml-100k", 1),
    "variants-movietweetings": partial(variants, "movietweetings", 1),
    "backbones": backbones,
    "coat-biases": coat_biases,
}


def comparison(name: str, work: Path) -> None:
    preset, settings = data_set(name, work)
    trials, seeds = BUDGETS[name]
    table = lightning_ccf.compare(
        preset, settings | {"compare.trials": trials, "compare.seeds": seeds}, out=work / name
    )
    main = table.attrs["main_metrics"]
    metrics = [metric for metric in main if metric == main[0] or metric != "ndcg@10"]
    header("Arm", *(part for metric in metrics for part in (metric, "Less the control")))
    for arm, rows in table.groupby("arm", sort=False):
        row(arm, *(cell for metric in metrics for cell in _cells(rows[rows["metric"] == metric])))
    print("", *table.attrs["summary"], sep="\n")
    for arm, given in table.attrs["arms"].items():
        print(arm, given)


def _cells(rows: pd.DataFrame) -> tuple[str, str]:
    if rows.empty:
        return "", ""
    found = rows.iloc[0]
    interval = f"{found.difference:+.4f} ({found.low:+.4f}, {found.high:+.4f})"
    told = {"control": "control", "gain": f"{interval} **gain**", "loss": f"{interval} **loss**"}
    return f"{found.value:.4f}", told.get(found.verdict, interval)


STUDIES |= {name: partial(comparison, name) for name in BUDGETS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    arguments = parser.parse_args()
    for study in arguments.studies or STUDIES:
        print(f"\n## {study}", flush=True)
        started = time.process_time()
        STUDIES[study](arguments.work)
        print(f"{time.process_time() - started:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
