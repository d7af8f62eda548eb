"""Small recommenders for tests."""

import numpy as np
import pyarrow as pa
import torch

import lightning_ccf
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.testing import steps

TINY = {
    # The network alone, on the training rows: what most tests are about, and the quickest to train.
    "backbone.name": "gru4rec",
    "backbone.dropout": 0.2,
    "backbone.fields": [],
    "loss.negatives": 256,
    "ranker.signals": False,
    "train.catch_up_epochs": 0,
    "train.weight_decay": 0.0,
    "backbone.dim": 8,
    "backbone.max_history": 10,
    # No constraint, and the classes' defaults for one, whatever the preset has been tuned to.
    **{f"constraint.{key}": value for key, value in ConstraintConfig().model_dump().items()},
    "logging.tensorboard": False,
    "train.batch_size": 64,
    "train.learning_rate": 0.02,
    "train.max_epochs": 2,
}


def train_tiny(prepared, out, settings=()):
    return lightning_ccf.train("recommender", {**TINY, "data.path": prepared, **dict(settings)}, out=out)


def last_stage(prepared, settings=()):
    return steps.last_stage({**TINY, "data.path": prepared, **dict(settings)})


def module_and_batches(prepared, folder, settings=(), rank=0, world_size=1):
    return steps.module_and_batches(
        {**TINY, "data.path": prepared, **dict(settings)}, folder, rank, world_size
    )


def sequences(*item_lists, splits=None):
    items = np.array([item for each in item_lists for item in each], np.int64)
    split = np.array([s for each in splits for s in each] if splits else np.zeros(len(items)), np.int8)
    offsets = np.concatenate([[0], np.cumsum([len(each) for each in item_lists])]).astype(np.int64)
    users = pa.array([f"u{row}" for row in range(len(item_lists))])
    return Sequences(
        users, np.arange(len(users), dtype=np.uint64), offsets, items, np.ones(len(items), bool), split
    )


def weights_of(run):
    return lightning_ccf.load(run, trust_code=True).scorer.model.state_dict()


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
