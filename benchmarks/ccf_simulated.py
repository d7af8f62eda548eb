"""CCF on simulated logs: the choice of each arm's settings, the rivals, and the map of where it helps."""

import json
from pathlib import Path

import pandas as pd

import lightning_ccf
from benchmarks.ccf_arms import (
    DO,
    LONGER,
    QUICK,
    SEEDS,
    Settings,
    compared,
    constrained,
    interval,
    print_comparison,
    with_interval,
)
from benchmarks.markdown import header, row
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import TEST, PreparedLog
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.causal_measures import do_error
from lightning_ccf.recommender.evaluation.diagnostics import regret
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.search.tuning.trials import StageCache
from lightning_ccf.tasks import load_config, task_for

WORLD = {"rows": 20_000, "users": 500, "items": 120, "mood": 1.0}
NETWORK = {
    "backbone.name": "gru4rec",
    "backbone.dim": 32,
    "backbone.dropout": 0.2,
    "backbone.fields": [],
    "train.batch_size": 32,
    "train.learning_rate": 0.005,
    "train.weight_decay": 0.1,
    "train.max_epochs": 15,
    "train.patience": 3,
    "train.catch_up_epochs": 0,
    "ranker.signals": False,
    "data.baskets": False,
}
EARLIER = {"rule": "replace_earlier", "edit_rate": 0.5}
# Each method gets two settings on a world that no other study uses.
CANDIDATES = {
    "base": {},
    "longer": LONGER,
    "constraint-1": constrained("discrete", 0.5, edit_rate=0.2),
    "constraint-2": constrained("discrete", 0.5, **EARLIER),
    "do-1": DO,
    "do-2": DO | {"evaluation.do_rule": None},
    "augmentation-1": constrained("augmentation", 1, edit_rate=0.2),
    "augmentation-2": constrained("augmentation", 1, **EARLIER),
    "dropout-1": constrained("dropout", 0.2),
    "dropout-2": constrained("dropout", 1),
    "ips-1": {"loss.ips": True, "loss.propensity_power": 0.25},
    "ips-2": {"loss.ips": True, "loss.propensity_power": 0.75},
    "doubly_robust-1": {"loss.name": "doubly_robust", "loss.propensity_power": 0.25},
    "doubly_robust-2": {"loss.name": "doubly_robust", "loss.propensity_power": 0.75},
    "both-1": constrained("discrete", 0.15, edit_rate=0.2) | DO,
    "both-2": constrained("discrete", 0.15, **EARLIER) | DO,
    "pooled": {"backbone.name": "pooled"},
}
# The one of each pair with the lower regret there.
ARMS = {
    name: CANDIDATES[chosen]
    for name, chosen in {
        "base": "base",
        "longer": "longer",
        "ips": "ips-1",
        "doubly_robust": "doubly_robust-1",
        "augmentation": "augmentation-2",
        "dropout": "dropout-2",
        "pooled": "pooled",
        "constraint": "constraint-2",
        "do": "do-1",
        "both": "both-2",
    }.items()
}
MEASURES = {"do_error": "Error against the true do-probability", "regret": "Regret"}
# Each panel of the map changes one thing about WORLD.
PANELS: dict[str, dict[str, Settings]] = {
    "Mood": {"0": {"mood": 0.0}, "0.5": {"mood": 0.5}, "1": {}, "2": {"mood": 2.0}},
    "Selection": {"0": {}, "1.5": {"selection": 1.5}},
    "Accidents": {"0": {}, "0.2": {"accidents": 0.2}},
    "Events a user": {"10": {"users": 2000}, "40": {}},
    "Logger": {"embedding": {}, "rules": {"logger": "rules"}},
}
MAPPED = {"constraint": "Constraint", "do": "Do-expectation"}


def choice(work: Path) -> None:
    made = lightning_ccf.simulate(**WORLD, seed=100, out=work / "choice/log")
    del made["data.user_groups"]
    table = compared("recommender", made | NETWORK, CANDIDATES, work / "choice/arms", seeds=2)
    print_comparison(table, "do_error", "regret@10")


def rivals(work: Path) -> None:
    for mood in (1.0, 0.0):
        found = {arm: over_seeds({"mood": mood}, arm, work) for arm in ARMS}
        header(f"Mood {mood:g}", *(part for name in MEASURES for part in (name, "`both` less it")))
        for arm, own in found.items():
            ahead = found["both"] - own
            row(f"`{arm}`", *(x for m in MEASURES for x in (f"{own[m].mean():.4f}", with_interval(ahead[m]))))


def draw_map(work: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.8), layout="constrained")
    axes = figure.subplots(
        2, len(PANELS), sharex="col", sharey="row", width_ratios=[*map(len, PANELS.values())]
    )
    for column, (title, worlds) in enumerate(PANELS.items()):
        for shift, (arm, label) in enumerate(MAPPED.items()):
            cuts = [
                100 * (1 - over_seeds(w, arm, work) / over_seeds(w, "base", work)) for w in worlds.values()
            ]
            for axis, measure in zip(axes[:, column], MEASURES, strict=True):
                means, widths = zip(*(interval(cut[measure]) for cut in cuts), strict=True)
                places = [place + (shift - 0.5) * 0.2 for place in range(len(worlds))]
                axis.errorbar(places, means, widths, fmt="os^"[shift], markersize=4, label=label)
                print(title, arm, measure, *(f"{m:.0f}±{w:.0f}%" for m, w in zip(means, widths, strict=True)))
        for axis in axes[:, column]:
            axis.axhline(0, color="grey", linewidth=0.8)
        axes[1, column].set(xlabel=title, xticks=range(len(worlds)), xticklabels=list(worlds))
    axes[0, 0].set_ylabel("Cut in do_error, %")
    axes[1, 0].set_ylabel("Cut in regret, %")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(work / "ccf-map.png", dpi=90)


def over_seeds(world: Settings, arm: str, work: Path) -> pd.DataFrame:
    """A row a seed, which draws the world as well as the model."""
    return pd.DataFrame(measured(WORLD | world | {"seed": seed}, arm, work) for seed in range(SEEDS))


def measured(world: Settings, arm: str, work: Path) -> dict[str, float]:
    """Only the two measures against the truth, which costs a third of a whole run."""
    folder = work / "worlds" / digest(world)
    if not (file := folder / f"{arm}.json").exists():
        made = lightning_ccf.simulate(**world, out=folder / "log")
        settings = made | QUICK | NETWORK | {"constraint.name": "none", "seed": world["seed"]}
        prepared = Location.of(lightning_ccf.prepare("recommender", settings, out=folder / "prepared"))
        task = task_for(load_config("recommender", settings | ARMS[arm]))
        cache = StageCache(prepared, Location.of(folder / "stages"))
        job = cache.job(task, Location.of(folder / arm))
        cache.train(task, job, LocalEngine(), lambda progress: None)
        saved, truth = SavedRecommender.open(job.out / "model"), Truth.open(made["data.truth_path"])
        do = DoExpectation.of(task.config, saved.manifest["loss"])
        scorer = ModelScorer(saved.model(task.config.backbone), saved.catalogue, do)
        users = IndexedLog(PreparedLog.open(prepared), saved.catalogue).sequences(0, 500)
        history = users.only(users.split < TEST)
        values = do_error(scorer, history, truth), regret(scorer, history, Pairs.of(history), truth)
        file.write_text(json.dumps(pd.DataFrame(dict(zip(MEASURES, values, strict=True))).mean().to_dict()))
    return json.loads(file.read_text())
