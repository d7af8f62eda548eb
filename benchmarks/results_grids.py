"""The two grids of docs/results.md. Each cell is what `lccf train` gives, but they share base stages."""

from pathlib import Path
from statistics import fmean
from typing import Any

import lightning_ccf
from benchmarks.markdown import header, row
from benchmarks.results_data import data_set
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Evaluation, Split
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.workflows.resolve import open_config
from lightning_ccf.workflows.tuning.trials import StageCache, describe

BACKBONES = ("gru4rec", "stamp", "mf", "pooled", "sasrec", "ncr")
CONSTRAINTS: dict[str, dict[str, Any]] = {
    "none": {"constraint.name": "none"},
    "none, trained longer": {"constraint.name": "none", "train.extra_stage": True},
    "discrete": {"constraint.name": "discrete"},
    "continuous": {"constraint.name": "continuous", "constraint.radius": 5.0},
}
PLAIN = {"name": "discrete", "start": "base", "select": False, "weight": 0.5}
VARIANTS: list[dict[str, Any]] = [
    {},
    {"start": "scratch"},
    {"weight": 0.2},
    {"weight": 1.5},
    {"edit_rate": 0.3},
    {"rule": "delete_one"},
    {"rule": "replace_nearest"},
    {"rule": "keep_one"},
    {"gap": "score"},
    {"gap": "probability"},
    {"select": True},
    {"adaptive": True, "epsilon": 0.3},
    {"name": "continuous", "radius": 1.0},
    {"name": "continuous", "radius": 3.0},
]


def scored(name: str, settings: dict[str, Any], split: Split, work: Path) -> Evaluation:
    preset, given = data_set(name, work)
    folder = Location.of(work / "grids" / name)
    seed = {"seed": settings.get("seed", 0)}
    prepared = lightning_ccf.prepare(preset, given | seed, out=str(folder / f"prepared-{seed['seed']}"))
    cache, engine = StageCache(Location.of(prepared), folder / "stages"), LocalEngine()
    task = open_config(preset, given | settings, None, folder)
    job = cache.job(task, folder / digest(task.config.plain()))
    cache.train(task, job, engine, lambda progress: None)
    return task.evaluate(job.out / "model", cache.prepared, split, engine)


def variants(name: str, seeds: int, work: Path) -> None:
    """One change at a time, on validation rows. Under a random split each seed has other rows."""
    cells = {label: CONSTRAINTS[label] for label in ("none", "none, trained longer")}
    for variant in VARIANTS:
        cells[describe(variant) or "discrete"] = {f"constraint.{k}": v for k, v in (PLAIN | variant).items()}
    goal = "auc" if name == "coat" else "ndcg@10"
    header("Variant", goal, "stability@10")
    for label, settings in cells.items():
        runs = [scored(name, settings | {"seed": seed}, "validation", work).metrics for seed in range(seeds)]
        row(label, *(f"{fmean(run[metric] for run in runs):.4f}" for metric in (goal, "stability@10")))


def backbones(work: Path) -> None:
    header("Backbone", *CONSTRAINTS)
    for backbone in BACKBONES:
        shared = {"backbone.name": backbone, "train.max_epochs": 15}
        shared |= {"train.patience": 5} if backbone == "ncr" else {}
        runs = [scored("ml-100k-paper", shared | own, "test", work) for own in CONSTRAINTS.values()]
        shown = ("ndcg@10", "hit@1", "stability@10")
        row(f"`{backbone}`", *(" / ".join(f"{run.metrics[name]:.3f}" for name in shown) for run in runs))
    print("popularity", runs[0].baselines["popularity"])
