"""The data sets of docs/results.md, each as a preset and overrides."""

import os
from pathlib import Path
from typing import Any

import lightning_ccf
from lightning_ccf.data.downloads import dataset_paths

# None of these changes a result.
QUICK = {"scaling.engine": "local", "logging.tensorboard": False, "train.checkpoint_epochs": 10}
SHORT = QUICK | {"train.patience": 3, "constraint.start": "base", "constraint.radius": 1.0}
SIMULATED_ROWS = 40_000


def data_set(name: str, work: Path) -> tuple[str, dict[str, Any]]:
    if name == "movietweetings":
        return "recommender", SHORT | {
            "data.path": str(Path(os.environ["LCCF_DATA_DIR"]) / "movietweetings/ratings.dat"),
            "data.split": "leave_one_out",
            "data.min_user_events": 10,
            "data.min_item_events": 10,
        }
    if name == "coat-no-features":
        paths = {f"data.{key}": value for key, value in dataset_paths("coat").items()}
        return "coat", QUICK | paths | {"data.item_features": None}
    if name.startswith("simulated-"):
        logger = name.removeprefix("simulated-")
        made = lightning_ccf.simulate(SIMULATED_ROWS, out=work / f"log-{logger}", logger=logger)
        return "recommender", SHORT | made
    return name, dict(QUICK if name == "coat" else SHORT)
