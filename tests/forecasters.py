"""Small tables and forecasters for tests."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for

TINY = {"forecaster.width": 16, "forecaster.members": 2, "train.max_epochs": 3, "logging.tensorboard": False}


def mixed_table(rows=1000, seed=0):
    """An id, numbers with and without gaps, categories, and a `sex` that shifts the target."""
    random = np.random.default_rng(seed)
    size, age = random.normal(size=rows), random.uniform(20, 80, rows)
    town, sex = random.choice(["Ely", "Hull", "Rye"], rows), random.choice(["f", "m"], rows)
    y = 2 * size + (town == "Ely") + 1.5 * (sex == "f") + random.normal(size=rows)
    ids = [f"{seed}-{row:05}" for row in range(rows)]
    gappy = np.where(random.random(rows) < 0.1, np.nan, age)
    return pd.DataFrame({"id": ids, "size": size, "age": gappy, "town": town, "sex": sex, "y": y})


def task_on(table, folder, settings=()):
    """A task with its table prepared, and where that is."""
    prepared = lightning_ccf.prepare("forecaster", TINY | dict(settings), data=table, out=folder / "prepared")
    return task_for(load_config("forecaster", TINY | dict(settings))), Location.of(prepared)


def fitted(table, folder, settings=()):
    """All of `train` but the report, whose plots take longer than the training."""
    task, prepared = task_on(table, folder, settings)
    engine, out = LocalEngine(), Location.of(folder)
    job = FitJob(task.config, task.stages(prepared), out)
    engine.fit(job, lambda progress: None)
    task.save(prepared, job.weights(), out / "model", engine)
    test = task.evaluate(out / "model", prepared, "test", engine)
    groups = {group["name"]: group for group in test.details["groups"]}
    return SimpleNamespace(forecaster=lightning_ccf.load(folder), test=test, groups=groups)
