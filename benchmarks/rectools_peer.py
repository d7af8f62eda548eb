"""Runs in RecTools' environment: its SASRec's validation curve and its time to recommend for all users."""

import json
import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel

PATIENCE = 8
MOST_EPOCHS = 60


class EpochClock(pl.Callback):
    """Counts the epochs alone, without the preparation that each `fit_partial` repeats."""

    total = 0.0

    def on_train_epoch_start(self, *_: object) -> None:
        EpochClock.total -= time.process_time()

    def on_train_epoch_end(self, *_: object) -> None:
        EpochClock.total += time.process_time()


def trainer() -> pl.Trainer:
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(
        accelerator="cpu", devices=1, callbacks=[EpochClock()], enable_model_summary=False, **quiet
    )


def main(folder: str, settings: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    events = pd.read_csv(f"{folder}/events.csv").assign(weight=1.0)
    events["datetime"] = pd.to_datetime(events["position"], unit="s")
    dataset = Dataset.construct(events[events["split"] == 0][["user_id", "item_id", "weight", "datetime"]])
    targets = events[events["split"] == 1][["user_id", "item_id"]]
    model, curve, recommending = SASRecModel(get_trainer_func=trainer, **json.loads(settings)), [], []
    while len(curve) < MOST_EPOCHS and (
        not curve or len(curve) - np.argmax([s for _, s in curve]) <= PATIENCE
    ):
        model.fit_partial(dataset, 1, 1)
        started = time.process_time()
        lists = model.recommend(targets["user_id"], dataset, k=10, filter_viewed=True)
        recommending.append(time.process_time() - started)
        ranks = targets.merge(lists, on=["user_id", "item_id"])["rank"]
        curve.append((EpochClock.total, float((1 / np.log2(ranks + 1)).sum() / len(targets))))
    print(json.dumps({"curve": curve, "recommend": recommending}))


if __name__ == "__main__":
    main(*sys.argv[1:])
