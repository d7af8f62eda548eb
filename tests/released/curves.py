"""Short training runs whose loss curves and test scores are stored in curves.json.

A change that means to move a curve makes it again, in a commit that says why:

    python tests/released/curves.py CASE...

With no CASE, all are made. This file uses only the public interface, so it also runs against 0.1.0 (put that
release on PYTHONPATH), which is how the stored curves were made. The inputs are made up.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import lightning_ccf

HERE = Path(__file__).parent
STORED = HERE / "curves.json"
INPUTS = {"recommender": HERE / "inputs/log.csv", "forecaster": HERE / "inputs/table.csv"}
ITEM_FEATURES = HERE / "inputs/items.csv"


def _discrete(**keys):
    return {"constraint.name": "discrete"} | {f"constraint.{key}": value for key, value in keys.items()}


# One stage, since no base model is read.
_ALONE = {"start": "scratch", "select": False}
_SAMPLED = {"loss.name": "sampled_softmax", "loss.negatives": 16}

# Each case changes a few keys of configs/TASK.yaml, which holds every key of 0.1.0.
CASES = {
    "recommender": {
        "gru4rec-softmax-continued": {"backbone.layers": 2, "train.extra_stage": True},
        "sasrec-sampled_softmax": {"backbone.name": "sasrec", **_SAMPLED},
        "stamp": {"backbone.name": "stamp", "data.split": "leave_one_out"},
        "pooled-pointwise": {
            "backbone.name": "pooled",
            "data.split": "random",
            "evaluation.candidates": "rated",
        },
        "mf": {"backbone.name": "mf"},
        "ncr": {"backbone.name": "ncr"},
        "pairwise-ips": {"loss.name": "pairwise", "loss.ips": True, "evaluation.candidates": "sampled"},
        "item_features": {"data.item_features": ITEM_FEATURES, "evaluation.do_alpha": 0.5},
        "replace_random-margin-selected": _discrete(),
        "replace_nearest-score": _discrete(rule="replace_nearest", gap="score", epsilon=0.01),
        "delete_one-probability": _discrete(rule="delete_one", gap="probability", epsilon=0.0, **_ALONE),
        "keep_one-adaptive": _discrete(rule="keep_one", adaptive=True, adaptive_rate=0.5, n=2, **_ALONE),
        "discrete-pointwise": {"loss.name": "pointwise", **_discrete(epsilon=0.0, **_ALONE)},
        "discrete-ncr": {"backbone.name": "ncr", **_discrete(epsilon=0.0, **_ALONE)},
        "continuous": {"constraint.name": "continuous", "constraint.epsilon": 0.01},
        "sparse-discrete-item_features": {
            "train.sparse_items": True,
            "data.item_features": ITEM_FEATURES,
            **_SAMPLED,
            **_discrete(),
        },
    },
    "forecaster": {
        # At the config's learning rate, rounding decides which epoch is best, and with it the test scores.
        "dial": {"forecaster.recalibration": "global", "train.learning_rate": 0.001},
        "dial-stars": {"data.target": "stars", "data.ignore": "y"},
        "paic": {"forecaster.name": "paic", "forecaster.depth": 3},
    },
}


def train_case(task, case, out):
    settings = {"data.path": INPUTS[task], **CASES[task][case]}
    settings |= {"forecaster.refit": False} if task == "forecaster" else {}
    return lightning_ccf.train(HERE / f"configs/{task}.yaml", settings, out=out)


def figures_of(run):
    """A finished run's curves as {stage: {column: a value an epoch}}, and its test scores under `test`."""
    metrics = json.loads((run / "metrics.json").read_text())
    figures = {}
    for stage in metrics["stages"]:
        rows = list(csv.DictReader((run / f"logs/{stage}/metrics.csv").read_text().splitlines()))
        columns = [name for name in rows[0] if name != "seconds"]
        figures[stage] = {name: [float(f"{float(row[name]):.7g}") for row in rows] for name in columns}
    return figures | {"test": {name: [float(f"{value:.7g}")] for name, value in metrics["test"].items()}}


def main(*chosen):
    stored = json.loads(STORED.read_text()) if chosen else {}
    tasks = {case: task for task, cases in CASES.items() for case in cases}
    for case in chosen or tasks:
        with tempfile.TemporaryDirectory() as folder:
            train_case(tasks[case], case, folder)
            stored[case] = figures_of(Path(folder))
    lines = (
        f' "{case}": {{\n'
        + ",\n".join(f'  "{stage}": {json.dumps(columns)}' for stage, columns in stages.items())
        + "\n }"
        for case, stages in stored.items()
    )
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
