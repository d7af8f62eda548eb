"""Runs in RecBole's environment: the CPU seconds of an epoch of each model, from a sample of its steps."""

import json
import logging
import sys
import time
import warnings
from itertools import islice

import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model

WARM_STEPS = 2
TIMED_STEPS = 12


def epoch_seconds(name: str, settings: dict, loader: object = None) -> tuple[list[float], object]:
    config = Config(model=name, dataset="log", config_dict=settings)
    loader = loader or data_preparation(config, create_dataset(config))[0]
    model = get_model(name)(config, loader._dataset).train()
    optimizer = torch.optim.Adam(model.parameters())
    marks = []
    for batch in islice(loader, WARM_STEPS + TIMED_STEPS + 1):
        marks.append(time.process_time())
        optimizer.zero_grad()
        model.calculate_loss(batch).backward()
        optimizer.step()
    steps = zip(marks[WARM_STEPS:], marks[WARM_STEPS + 1 :], strict=False)
    return [(end - start) * len(loader) for start, end in steps], loader


def main(folder: str, models: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    # RecBole reads the command line as settings.
    del sys.argv[1:]
    events = pd.read_csv(f"{folder}/events.csv")[["user_id", "item_id", "position"]]
    header = ["user_id:token", "item_id:token", "timestamp:float"]
    events.to_csv(f"{folder}/log/log.inter", sep="\t", index=False, header=header)
    shared = {
        "data_path": folder,
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "train_neg_sample_args": None,
        "use_gpu": False,
    }
    results, loader = {}, None
    for name, settings in json.loads(models).items():
        results[name], loader = epoch_seconds(name, shared | settings, loader)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
