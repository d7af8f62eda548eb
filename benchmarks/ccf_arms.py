"""What the CCF studies share: arms for `lccf compare`, and its table as the docs hold it."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from scipy import stats

import lightning_ccf
from benchmarks.markdown import header, row
from benchmarks.ranker import locked

Settings = dict[str, Any]
SEEDS = 5
# None of these changes a result.
QUICK = {"scaling.engine": "local", "logging.tensorboard": False, "train.checkpoint_epochs": 100}
DO = {"evaluation.do_alpha": 0.0, "evaluation.do_n": 8, "evaluation.do_rule": "shuffle"}
LONGER = {"train.extra_stage": True}


def shared_out(folder: Path, jobs: dict[str, Callable[[Path], Any]]) -> dict[str, Any]:
    """Each job's result, which is kept as JSON. A job that another process has begun is left for later."""
    folder.mkdir(parents=True, exist_ok=True)
    for wait in (False, True):
        for name, job in jobs.items():
            with suppress(BlockingIOError), locked(folder / f"{name}.lock", wait):
                if not (folder / f"{name}.json").exists():
                    shutil.rmtree(folder / name, ignore_errors=True)
                    (folder / f"{name}.json").write_text(json.dumps(job(folder / name)))
    return {name: json.loads((folder / f"{name}.json").read_text()) for name in jobs}


def timed_run(preset: str, settings: Settings, out: Path) -> dict[str, Any]:
    """The metrics of a run, and its `cpu` seconds. A first, tiny run takes the cost of imports."""
    _warm_up()
    started = time.process_time()
    metrics = lightning_ccf.train(preset, settings | {"scaling.engine": "local"}, out=out).attrs
    return metrics | {"cpu": time.process_time() - started}


@cache
def _warm_up() -> None:
    with TemporaryDirectory() as folder:
        log = lightning_ccf.simulate(4000, out=f"{folder}/log")["data.path"]
        lightning_ccf.train("recommender", {"data.path": log, "train.max_epochs": 1}, out=f"{folder}/run")


def constrained(name: str, weight: float, **more: Any) -> Settings:
    keys = {"name": name, "weight": weight, "start": "base", "select": False} | more
    return {f"constraint.{key}": value for key, value in keys.items()}


def compared(
    preset: str, settings: Settings, arms: dict[str, Settings], out: Path, seeds: int = SEEDS
) -> pd.DataFrame:
    """No search. The control is the better on validation of `base` and `longer`."""
    named = {name: {"settings": own, "control": name in ("base", "longer")} for name, own in arms.items()}
    plan = {"constraint.name": "none", "compare.arms": named, "compare.trials": 1, "compare.seeds": seeds}
    return lightning_ccf.compare(preset, QUICK | settings | plan, out=out)


def print_comparison(table: pd.DataFrame, *metrics: str) -> None:
    header("Arm", "Validation", *(part for metric in metrics for part in (f"`{metric}`", "Less the control")))
    for arm, rows in table.groupby("arm", sort=False):
        if given := table.attrs["arms"].get(arm):
            found = (cell for metric in metrics for cell in cells(rows[rows["metric"] == metric]))
            row(f"`{arm}`", f"{given['validation']:.4f}", *found)


def cells(rows: pd.DataFrame) -> tuple[str, str]:
    if rows.empty:
        return "", ""
    found = rows.iloc[0]
    interval = f"{found.difference:+.4f} ({found.low:+.4f}, {found.high:+.4f})"
    told = {"control": "control", "gain": f"{interval} **gain**", "loss": f"{interval} **loss**"}
    return f"{found.value:.4f}", told.get(found.verdict, interval)


def interval(values: pd.Series) -> tuple[float, float]:
    """The mean over seeds, and half the width of its 95% interval by Student's t."""
    return values.mean(), stats.t.ppf(0.975, len(values) - 1) * values.sem()


def with_interval(values: pd.Series) -> str:
    mean, width = interval(values)
    return f"{mean:+.4f} ({mean - width:+.4f}, {mean + width:+.4f})"
