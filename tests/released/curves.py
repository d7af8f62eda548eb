"""Short training runs whose loss curves and test scores are stored in curves.json.

A change that means to move a curve makes it again, in a commit that says why:

    python tests/released/curves.py CASE...

With no CASE, all are made. The inputs are made up.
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
_RATED = {"data.split": "random", "evaluation.candidates": "rated"}

_SHORT = {"train.max_epochs": 2, "logging.tensorboard": False}
# All else is as the task's preset has it.
SMALL = {
    "recommender": {
        **_SHORT,
        "data.positive_from": 4,
        "backbone.name": "hybrid",
        "backbone.dim": 8,
        "backbone.max_history": 8,
        "train.catch_up_epochs": 1,
        "evaluation.probe_users": 0,
        # Beside a ranker, so small a network adds nothing, and its later stages would be skipped.
        "ranker.signals": False,
    },
    # At the usual learning rate, another CPU's rounding decides which epoch is best.
    "forecaster": {
        **_SHORT,
        "data.target": "y",
        "data.ignore": "stars",
        "forecaster.width": 8,
        "train.learning_rate": 0.001,
    },
}
_PLAIN = {"constraint.name": "none"}
_RANKED = {"ranker.signals": True}

CASES = {
    "recommender": {
        "default": {**_RANKED, "backbone.name": "gated"},
        "auto": {},
        "likes": {**_RANKED, "evaluation.candidates": "rated"},
        "gru4rec-continued": {
            **_PLAIN,
            "backbone.name": "gru4rec",
            "backbone.layers": 2,
            "train.extra_stage": True,
        },
        "sasrec-sampled_softmax": {**_PLAIN, "backbone.name": "sasrec", **_SAMPLED},
        "hstu-in_batch_softmax": {
            **_PLAIN,
            "backbone.name": "hstu",
            **_SAMPLED,
            "loss.name": "in_batch_softmax",
        },
        "stamp": {**_PLAIN, **_RANKED, "backbone.name": "stamp", "data.split": "leave_one_out"},
        "pooled-pointwise": {**_PLAIN, "backbone.name": "pooled", **_RATED},
        "mf-graded": {
            **_PLAIN,
            **_RATED,
            "backbone.name": "mf",
            "backbone.fields": ["grade"],
            "loss.name": "graded",
        },
        "doubly_robust": {**_PLAIN, **_RATED, "loss.name": "doubly_robust"},
        "pairwise-ips": {
            **_PLAIN,
            "loss.name": "pairwise",
            "loss.ips": True,
            "evaluation.candidates": "sampled",
        },
        "item_features": {**_PLAIN, "data.item_features": ITEM_FEATURES, "evaluation.do_alpha": 0.5},
        "replace_nearest-score": _discrete(rule="replace_nearest", gap="score", epsilon=0.01),
        "delete_one-probability": _discrete(rule="delete_one", gap="probability", epsilon=0.0, **_ALONE),
        "keep_one-adaptive": _discrete(rule="keep_one", adaptive=True, n=2, **_ALONE),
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
        "dial": {"forecaster.recalibration": "global"},
        "dial-stars": {"data.target": "stars", "data.ignore": "y"},
        "paic": {"forecaster.name": "paic", "train.batch_size": 64},
    },
}


def train_case(task, case, out):
    return lightning_ccf.train(task, SMALL[task] | {"data.path": INPUTS[task]} | CASES[task][case], out=out)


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
