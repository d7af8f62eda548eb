"""The least data and training that take each task through all its stages on two workers."""

import json

import numpy as np
import pandas as pd

import lightning_ccf

TWO_NODES = ["scaling.workers=2", "scaling.placement=spread"]
RECOMMENDER = [
    "backbone.name=gru4rec",
    "backbone.dim=8",
    "backbone.max_history=10",
    "constraint.name=discrete",
    # With a ranker, so small a network would be stopped early and not caught up.
    "ranker.name=network",
    "train.max_epochs=8",
    "train.patience=8",
    "train.batch_size=16",
    "train.catch_up_epochs=1",
    "train.checkpoint_epochs=1",
    # Checkpoints within epochs too, so that some runs resume from the middle of one.
    "train.checkpoint_seconds=0.1",
]
FORECASTER = ["data.target=y", "train.max_epochs=3", "forecaster.width=8", "forecaster.members=1"]


def write_log(folder):
    return lightning_ccf.simulate(3000, users=150, items=60, out=folder)["data.path"]


def write_table(file):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3))
    table = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=x.sum(1) + random.normal(size=400))
    table.to_csv(file, index=False)
    return file


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())
